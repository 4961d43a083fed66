"""A fine-tuned judge as a plain transformers model, for servers such as vLLM."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from relgauge.judges.folder import MANIFEST, PAIRS, read_manifest
from relgauge.judges.vlm.loading import load_model, loading
from relgauge.judges.vlm.trained import HEAD, trained_setup
from relgauge.judges.weights import model_files

_NEVER = -100.0  # the logit of every token that is no label


def label_tokens(levels: int) -> list[str]:
    return [str(level + (levels < 10)) for level in range(levels)]


def merge(judge: Path, out: Path, precision: str | None) -> None:
    """Its next token is the label, with calibrated probabilities. It is still a folder that --judge takes."""
    manifest = read_manifest(judge)
    setup = trained_setup(judge, manifest, precision)
    model, head = load_model(setup, "cpu"), load_file(judge / HEAD)
    with loading(setup.folder):
        tokenizer = AutoTokenizer.from_pretrained(setup.folder, trust_remote_code=False)
        output = model.get_output_embeddings()
        weight = (_NEVER * head["constant"]).expand_as(output.weight).clone()
        labels = tokenizer.convert_tokens_to_ids(label_tokens(manifest.levels))
        weight[labels] = (head["rows"] - head["rows"].mean(0)) / manifest.temperature
        output.weight = torch.nn.Parameter(weight.to(output.weight))
        model.config.tie_word_embeddings = model.config.text_config.tie_word_embeddings = False
        model.save_pretrained(out)
    for file in model_files(setup.folder):
        if ".safetensors" not in file.name and file.name != MANIFEST and not (out / file.name).exists():
            shutil.copyfile(file, out / file.name)
    for part in (HEAD.parent, PAIRS.parent):
        shutil.copytree(judge / part, out / part)
    replace(manifest, settings=manifest.settings | {"method": "merged"}).write(out)
