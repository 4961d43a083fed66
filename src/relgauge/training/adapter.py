"""LoRA fine-tuning of the default judge's product model. The shipped adapter and users' own both come from here."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors.torch import load, save_file
from torch import Tensor
from torch.nn import functional

from relgauge.common.errors import InputError
from relgauge.common.files import replacing
from relgauge.common.progress import Progress
from relgauge.common.text import tell
from relgauge.judges.default.encoder import Linear, Runner, Weights
from relgauge.judges.default.models import PRODUCT_MODEL
from relgauge.judges.default.text_model import TextModel
from relgauge.judges.default.tokens import PairTokenizer, Tokens
from relgauge.models.weights import locate
from relgauge.models.workers import Workers

RANK = 16
_RESULTS_A_GROUP, _GROUPS_A_STEP = 4, 8
_WITHIN_WEIGHT = 3.0
_LOGIT_SCALE = 0.2  # the base model's logits run from about -11 to 11
_OFFSET_RATE = 0.02
_WARM_UP = 0.05
_SAVE_SECONDS = 60


class Group(NamedTuple):
    """A few results of one query. Their differences are what a verdict depends on, so they are learned together."""

    sequences: list[Tokens]
    targets: list[float]  # from 0 for the lowest label to 1 for the highest
    source: int = 0  # each set of labels has its own offset, since some raters are stricter than others


def query_groups(
    rows: Iterable[tuple[str, list[str], float]], tokenizer: PairTokenizer, rng: Random, source: int = 0
) -> list[Group]:
    """Deal each query's results into small random groups. A row is a query, its item's fields and a target."""
    by_query, groups = defaultdict(list), []
    for query, texts, target in rows:
        by_query[query].append((texts, target))
    for query, results in by_query.items():
        results, count = rng.sample(results, len(results)), -(-len(results) // _RESULTS_A_GROUP)
        for part in (results[at::count] for at in range(count)):
            fields = slice(rng.choice([1, None]))  # titles alone are quicker, and are all that many items have
            sequences = tokenizer([(query, texts[fields]) for texts, _ in part])
            groups.append(Group(sequences, [target for _, target in part], source))
    return groups


def fit_adapter(
    groups: Sequence[Group], out: Path, *, rate: float, checkpoint: Path, start: Path | None = None
) -> None:
    """One pass over the groups in their order, from the adapter `start` or from none. It resumes from `checkpoint`."""
    runner = Runner("float32")
    weights = _LoraWeights(runner, start)
    model, workers = TextModel(weights, runner), Workers(runner.device)
    offsets = torch.zeros(1 + max(group.source for group in groups), device=runner.device, requires_grad=True)
    parameters = [offsets, *weights.factors.values()]
    optimiser = torch.optim.AdamW([{"params": parameters[:1]}, {"params": parameters[1:]}], fused=True)
    steps = [groups[at : at + _GROUPS_A_STEP] for at in range(0, len(groups), _GROUPS_A_STEP)]
    done, saved = 0, time.monotonic()
    if checkpoint.exists():
        done, values, moments = torch.load(checkpoint, weights_only=True)
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data.copy_(value)
        optimiser.load_state_dict(moments)
        tell(f"Resuming at step {done:,} of {len(steps):,}")

    def gradients(part: Sequence[Group]) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            return torch.autograd.grad(_loss(model, offsets, part), parameters)

    def update(shares: list[tuple[Tensor, ...]], pairs: int, rate_share: float) -> None:
        for parameter, *parts in zip(parameters, *shares, strict=True):
            parameter.grad = torch.stack(parts).sum(0) / pairs
        if not torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            raise InputError("training diverged: run again with a lower --learning-rate")
        for settings, peak in zip(optimiser.param_groups, (_OFFSET_RATE, rate), strict=True):
            settings["lr"] = peak * rate_share
        optimiser.step()

    with closing(Progress("Training", len(steps) - done, "step")) as progress, workers.pool() as pool:
        for number, step in enumerate(steps[done:], done + 1):
            # Each worker takes a share of the step: on a CPU that is quicker than splitting every operation.
            by_size = sorted(step, key=lambda group: sum(len(tokens.ids) for tokens in group.sequences))
            shares = pool.map(gradients, [by_size[at :: workers.count] for at in range(min(workers.count, len(step)))])
            warmed, left = number / len(steps) / _WARM_UP, 1 - (number - 1) / len(steps)
            # On a worker too: this thread's own pool of threads would spin between steps, and take the workers' cores.
            pool.submit(update, list(shares), sum(len(group.targets) for group in step), min(warmed, left)).result()
            progress.advance(1)
            if time.monotonic() > saved + _SAVE_SECONDS:
                with replacing(checkpoint) as draft:
                    torch.save((number, parameters, optimiser.state_dict()), draft)
                saved = time.monotonic()
    save_file({name: factor.detach().half().cpu() for name, factor in weights.factors.items()}, out)


def _loss(model: TextModel, offsets: Tensor, groups: Sequence[Group]) -> Tensor:
    """Cross-entropy, plus the squared errors that are left once each query's mean error is taken out."""
    sequences = [tokens for group in groups for tokens in group.sequences]
    order = torch.tensor([len(tokens.ids) for tokens in sequences]).argsort(stable=True)
    logits = model.logits(model.states([sequences[row] for row in order]))[order.argsort()]
    logits = _LOGIT_SCALE * logits + offsets[[group.source for group in groups for _ in group.targets]]
    targets = logits.new_tensor([target for group in groups for target in group.targets])
    errors = (logits.sigmoid() - targets).split([len(group.targets) for group in groups])
    within = sum((error - error.mean()).square().sum() for error in errors)
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") + _WITHIN_WEIGHT * within


class _LoraWeights(Weights):
    """Every linear layer gets two trainable low-rank factors beside its frozen weight."""

    def __init__(self, runner: Runner, start: Path | None) -> None:
        super().__init__(locate(*PRODUCT_MODEL), runner)
        self._start, self._random = load(start.read_bytes()) if start else {}, torch.Generator().manual_seed(0)
        self.factors: dict[str, Tensor] = {}

    def linear(self, name: str, gelu: str | None = None, *, after_gelu: bool = False, exact: bool = False) -> Linear:
        layer = self._adapted({name: 1.0})
        return (lambda inputs: functional.gelu(layer(inputs), approximate=gelu)) if gelu else layer

    def attention(self, query: str, key: str, value: str, heads: int) -> Linear:
        return self._adapted(self.attention_scales(query, key, value, heads))

    def _adapted(self, scales: dict[str, float]) -> Linear:
        weight, bias = self.stacked(scales)
        downs, ups = zip(*map(self._new_factors, scales), strict=True)

        def layer(inputs: Tensor) -> Tensor:
            up = torch.block_diag(*(factor * scale for factor, scale in zip(ups, scales.values(), strict=True)))
            return functional.linear(inputs, weight, bias).addmm_(functional.linear(inputs, torch.cat(downs)), up.T)

        return layer

    def _new_factors(self, name: str) -> list[Tensor]:
        outputs, inputs = self.mapped(f"{name}.weight").shape
        down = (2 * torch.rand(RANK, inputs, generator=self._random) - 1) * inputs**-0.5
        fresh = {f"{name}.lora_A": down, f"{name}.lora_B": torch.zeros(outputs, RANK)}
        self.factors |= {key: self.place(self._start.get(key, new)).requires_grad_() for key, new in fresh.items()}
        return [self.factors[key] for key in fresh]
