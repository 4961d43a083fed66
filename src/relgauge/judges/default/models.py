"""The default judge's models. They are pinned, since its heads were fitted to these very weights."""

PHOTO_MODEL = "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
TEXT_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", "1427fd652930e4ba29e8149678df786c240d8825"
ENGLISH_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a"
SIDE = 224
SIGNALS = 1  # part of the judge's identity: raise it when a pair would give other signals
