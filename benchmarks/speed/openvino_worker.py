"""Optimum Intel's pipeline for vlm_peers.py: pickled batches on standard input, logits on standard output."""

import os
import pickle
import sys
import tempfile
from contextlib import suppress

FORMS = "bfloat16", "int8 weights", "int8 vision"


def load(source: str, folder: str, examples: list[dict]) -> dict:
    """As exported; with 8-bit weights; and with the vision tower's activations in 8 bits too, by calibration."""
    import nncf
    from optimum.intel import OVModelForVisualCausalLM

    plain = OVModelForVisualCausalLM.from_pretrained(source, export=True, load_in_8bit=False)
    plain.save_pretrained(folder)
    weights, vision = (OVModelForVisualCausalLM.from_pretrained(folder, load_in_8bit=True) for _ in range(2))
    tower, seen = plain.vision_embeddings, []
    tower.compile()
    real, tower.request = tower.request, lambda inputs: seen.append(inputs) or real(inputs)
    for inputs in examples:
        plain(**inputs)
    tower.request = real
    settings = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(seen)}
    vision.vision_embeddings.model = nncf.quantize(tower.model.clone(), nncf.Dataset(seen), **settings)
    vision.vision_embeddings.request = None
    return dict(zip(FORMS, (plain, weights, vision), strict=True))


def main() -> None:
    os.environ["CI"] = "true"  # turns OpenVINO's telemetry off
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import torch

    torch.set_num_threads(1)  # its idle threads would spin against OpenVINO's
    with tempfile.TemporaryDirectory() as folder, suppress(EOFError):
        while True:
            form, answers, arrays = pickle.load(sys.stdin.buffer)
            batches = [{name: torch.from_numpy(array) for name, array in inputs.items()} for inputs in arrays]
            if form == "calibrate":
                models, logits = load(sys.argv[1], folder, batches), None
            else:
                logits = torch.cat([models[form](**inputs).logits[:, -1, answers] for inputs in batches]).numpy()
            pickle.dump(logits, replies)
            replies.flush()


if __name__ == "__main__":
    main()
