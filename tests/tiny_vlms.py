"""Tiny random models of the real architectures, and pictures for them."""

import numpy as np
import random_vlm
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 60), "blue": (40, 60, 230)}
_TEXT = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def picture(seed, size=(96, 64), colour=None):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3))
    return Image.fromarray((noise if colour is None else 0.2 * noise + 0.8 * np.array(COLOURS[colour])).astype("uint8"))


def save_qwen(folder):
    return random_vlm.save_qwen(folder, random_vlm.tiny_shapes(), ["a red green blue does the query describe the item"])


def save_llava(folder):
    """A family that is not packed."""
    tokenizer = random_vlm.save_tokenizer(folder, ["<image>", "<pad>"], [])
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
def plain_qwen_logits(folder, model, before, image, after, reply=()):
    """One prompt through transformers' own image processor, positions and attention."""
    inputs, slots = {}, ""
    if image is not None:
        processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
        inputs = dict(processor(images=[image], do_resize=False, return_tensors="pt"))
        slots = f"<|vision_start|>{'<|image_pad|>' * (len(inputs['pixel_values']) // 4)}<|vision_end|>"
    text = f"<|im_start|>user\n{before}{slots}{after}<|im_end|>\n<|im_start|>assistant\n"
    ids = torch.tensor([Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids + list(reply)])
    model.model.rope_deltas = None
    return model(input_ids=ids, mm_token_type_ids=(ids == 4).int(), use_cache=False, **inputs).logits[0, -1]
