"""Tiny random models of the real architectures, and pictures for them."""

import json

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 60), "blue": (40, 60, 230)}
QWEN_MARKS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_WORDS = "Yes\nNo\nuser\nassistant\nQuery: red green blue Answer Yes or No does the query describe item no"
_TEXT = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def picture(seed, size=(96, 64), colour=None):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3))
    return Image.fromarray((noise if colour is None else 0.2 * noise + 0.8 * np.array(COLOURS[colour])).astype("uint8"))


def save_tokenizer(folder, marks):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=marks, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator([_WORDS], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token=marks[1])
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_qwen(folder):
    tokenizer = save_tokenizer(folder, QWEN_MARKS)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    text = _TEXT | {"num_hidden_layers": 3, "head_dim": 16, "vocab_size": len(tokenizer), "rope_parameters": rope}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 64}
    vision |= {"patch_size": 16, "deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64}
    config = transformers.Qwen3VLConfig(
        text_config=text | {"initializer_range": 0.1},
        vision_config=vision | {"initializer_range": 0.1},
        vision_start_token_id=2,
        vision_end_token_id=3,
        image_token_id=4,
        video_token_id=5,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    transformers.Qwen3VLForConditionalGeneration(config).save_pretrained(folder)
    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "patch_size": 16, "merge_size": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def save_llava(folder):
    """A family that is not packed."""
    tokenizer = save_tokenizer(folder, ["<image>", "<pad>"])
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config=_TEXT | {"model_type": "llama", "num_hidden_layers": 2, "vocab_size": len(tokenizer)},
        vision_config=vision | {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 16},
        image_token_index=0,
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template="USER: {% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %} BOT:",
    ).save_pretrained(folder)
    return folder


@torch.no_grad()
def plain_qwen_logits(folder, model, before, image, after):
    """One prompt through transformers' own image processor, positions and attention."""
    inputs, slots = {}, ""
    if image is not None:
        processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
        inputs = dict(processor(images=[image], do_resize=False, return_tensors="pt"))
        slots = f"<|vision_start|>{'<|image_pad|>' * (len(inputs['pixel_values']) // 4)}<|vision_end|>"
    text = f"<|im_start|>user\n{before}{slots}{after}<|im_end|>\n<|im_start|>assistant\n"
    ids = torch.tensor([Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids])
    model.model.rope_deltas = None
    return model(input_ids=ids, mm_token_type_ids=(ids == 4).int(), use_cache=False, **inputs).logits[0, -1]
