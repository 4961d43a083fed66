"""The default judge's models and fitted files. The models are pinned, since the files were fitted to these weights."""

from pathlib import Path

PHOTO_MODEL = "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
PRODUCT_MODEL = "cross-encoder/ms-marco-MiniLM-L12-v2", "7b0235231ca2674cb8ca8f022859a6eba2b1c968"
TEXT_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", "1427fd652930e4ba29e8149678df786c240d8825"
ENGLISH_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a"
SIDE = 224

# Part of the judge's identity: raise it when a pair would give other signals. Version 1 has no product model.
SIGNALS = 2

# Trained judges fall back on these heads, so a change to either file changes their labels too.
SHIPPED_HEADS = Path(__file__).with_name("heads.json")
PRODUCT_HEAD = Path(__file__).with_name("product-head.json")
SHIPPED_ADAPTER = Path(__file__).with_name("adapter.safetensors")
