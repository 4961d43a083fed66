"""Qwen3-VL with random weights, which runs at the speed of the real one and needs no download."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

MARKS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_IDS = {"vision_start_token_id": 2, "vision_end_token_id": 3, "image_token_id": 4, "video_token_id": 5}
_TEMPLATE = (
    "<|im_start|>user\n{% for part in messages[0].content %}"
    "{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}<|im_end|>\n<|im_start|>assistant\n"
)


def save_tokenizer(folder: Path, marks: list[str], texts: Iterable[str]) -> transformers.PreTrainedTokenizerFast:
    """Each word of `texts` is one token."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=marks, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(["Yes\nNo\nuser\nassistant\nQuery: Answer Yes or No no", *texts], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token=marks[1], chat_template=_TEMPLATE)
    tokenizer.save_pretrained(folder)
    return tokenizer


def tiny_shapes() -> dict:
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    text = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    text |= {"num_hidden_layers": 3, "head_dim": 16, "vocab_size": 0, "rope_parameters": rope, "initializer_range": 0.1}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 64}
    vision |= {"patch_size": 16, "deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64}
    return {"text_config": text, "vision_config": vision | {"initializer_range": 0.1}, "tie_word_embeddings": True}


def save_qwen(folder: Path, shapes: dict, texts: Iterable[str], dtype: torch.dtype = torch.float32) -> Path:
    """`shapes` is what a config.json holds."""
    config = transformers.Qwen3VLConfig.from_dict(shapes | _IDS)
    config.text_config.vocab_size = max(config.text_config.vocab_size, len(save_tokenizer(folder, MARKS, texts)))
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype).save_pretrained(folder)
    settings = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 16, "merge_size": 2}
    settings |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder
