"""A fine-tuned judge as a plain transformers model, for servers such as vLLM.

It is asked as an untrained model is, and answers 1 to 5, so `--judge URL` needs to know nothing of its training.
"""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoTokenizer

from relgauge.judges.folder import MANIFEST, PAIRS, read_manifest
from relgauge.judges.vlm.loading import load_model, loading
from relgauge.judges.vlm.trained import HEAD, trained_setup
from relgauge.judges.vlm.wording import Wording
from relgauge.models.weights import model_files

_NEVER = -100.0  # the logit of every token that is no grade
_OLD_TEMPLATE, _TEMPLATE = "chat_template.json", "chat_template.jinja"


def merge(judge: Path, out: Path, precision: str | None) -> None:
    """The result is still a folder that --judge takes."""
    manifest = read_manifest(judge)
    setup = trained_setup(judge, manifest, precision)
    model, head = load_model(setup, "cpu"), load_file(judge / HEAD)
    with loading(setup.folder):
        tokenizer = AutoTokenizer.from_pretrained(setup.folder, trust_remote_code=False)
        output = model.get_output_embeddings()
        weight = (_NEVER * head["constant"]).to(output.weight).expand_as(output.weight).clone()
        for grade, row in _grade_rows(head["rows"] / manifest.temperature, head["constant"]).items():
            weight[tokenizer.convert_tokens_to_ids(str(grade))] = row
        output.weight = torch.nn.Parameter(weight)
        model.config.tie_word_embeddings = model.config.text_config.tie_word_embeddings = False
        model.save_pretrained(out)
    (out / _TEMPLATE).write_text(_rewording(_template(setup.folder, tokenizer), setup.wording), "utf-8")
    for file in model_files(setup.folder):
        if ".safetensors" in file.name or file.name in (MANIFEST, _OLD_TEMPLATE) or (out / file.name).exists():
            continue
        # SmolVLM's processor would cut a picture into tiles, and the judge has learned from one.
        (out / file.name).write_bytes(file.read_bytes().replace(b'_splitting": true', b'_splitting": false'))
    for part in (HEAD.parent, PAIRS.parent):
        shutil.copytree(judge / part, out / part)
    replace(manifest, settings=manifest.settings | {"method": "merged"}).write(out)


def _grade_rows(rows: Tensor, constant: Tensor) -> dict[int, Tensor]:
    """Each level goes to its nearest grade. Levels that share one are averaged, with the odds of them all."""
    rows, grades = rows - rows.mean(0), np.linspace(1, 5, len(rows)).round().astype(int)
    shared = {int(grade): rows[grades == grade] for grade in grades}
    return {grade: members.mean(0) + math.log(len(members)) * constant for grade, members in shared.items()}


def _template(base: Path, tokenizer: Any) -> str:
    if (base / _OLD_TEMPLATE).exists():
        return json.loads((base / _OLD_TEMPLATE).read_bytes())["chat_template"]
    return tokenizer.chat_template or ""


def _rewording(template: str, trained: Wording) -> str:
    """A chat template that puts the words which the judge was trained on in place of the usual ones."""
    usual = Wording()
    swaps = (usual.guideline, trained.guideline), (f"\n{usual.question}", f"\n{trained.question}")
    filters = " | ".join(f"replace({json.dumps(swap, ensure_ascii=False)[1:-1]})" for swap in swaps)
    return f"{{% filter {filters} %}}{template.rstrip()}{{% endfilter %}}"
