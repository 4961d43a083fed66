"""The fast scorer. It computes the guideline once per job, an item once per batch, and only the query per pair."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image

from relgauge.judges.protocol import REASON_QUESTION, Case
from relgauge.judges.vlm import kernels
from relgauge.judges.vlm.batch_limits import BatchLimits
from relgauge.judges.vlm.generation import generate
from relgauge.judges.vlm.image_features import ImageFeatureCache
from relgauge.judges.vlm.packing import Branch, group_branches
from relgauge.judges.vlm.reader import Reader
from relgauge.models.workers import Workers

_BATCH_OPERATIONS = {"cpu": 2e12, "mps": 5e13, "cuda": 5e14}  # about five seconds of one worker, in 16 bits


class PackedScorer:
    def __init__(self, reader: Reader, precision: str) -> None:
        self.reader, family = reader, reader.family
        self._device = family.model.device.type
        self._workers = Workers(family.model.device)
        self.batch_pairs = self._batch_pairs()
        self.limits = BatchLimits.on(family.model.device, family.language.config, training=False)
        self.image_features = ImageFeatureCache(family, self.limits)
        with torch.no_grad():  # before quantization, because a prompt's first tokens have the largest activations
            self._prefix = reader.prefix_cache()
        kernels.speed_up_vision(family.vision, precision)
        kernels.freeze_linears(family.language, precision)

    def logits(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        return self.limits.run(lambda: self._logits(cases))

    def _logits(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        reader = self.reader
        images = {number: case.image for number, case in enumerate(cases) if case.image is not None and case.queries}
        with self._workers.pool() as pool:
            features = dict(zip(images, self.image_features.start(list(images.values()), pool), strict=True))
            queries = [[reader.query_tokens(query) for query in case.queries] for case in cases]
            branches = (
                reader.branch(case.fields, self._grid(case), [tokens for tokens in queries[number] if tokens], number)
                for number, case in enumerate(cases)
            )

            def score(group: list[Branch]) -> torch.Tensor:
                seen = [features[branch.source]() for branch in group if branch.picture]
                return reader.states(group, seen, self._prefix) @ reader.head.T

            scored = list(pool.map(score, group_branches(branches, self.limits.tokens)))
            self.image_features.finish()
        readable = np.array([tokens is not None for case in queries for tokens in case], dtype=bool)
        logits = np.full((len(readable), len(reader.head)), np.nan, dtype=np.float32)
        if scored:
            logits[readable] = torch.cat(scored).cpu().numpy()
        return logits

    @torch.no_grad()
    def reason(self, case: Case, grade: int) -> str | None:
        """The model's answer when it is asked why it gave this grade for the case's first query."""
        reader, family = self.reader, self.reader.family
        if (query := reader.query_tokens(case.queries[0])) is None:
            return None
        follow_up = reader.prompt.tokens(family.next_turn + REASON_QUESTION + family.closing)
        branch = reader.branch(case.fields, self._grid(case), [[*query, reader.answer_ids[grade - 1], *follow_up]])
        features = None if case.image is None else family.features([case.image])[0]
        return generate(reader, branch, features, self._prefix)

    def explain(self, case: Case) -> tuple[str, Image | None]:
        reader = self.reader
        query = reader.query_tokens(case.queries[0]) or []
        branch = reader.branch(case.fields, self._grid(case), [query])
        text = reader.tokenizer.decode([*reader.prefix, *branch.item, *query], clean_up_tokenization_spaces=False)
        return text, None if case.image is None else reader.family.shown(case.image)

    def _grid(self, case: Case) -> tuple[int, int] | None:
        return None if case.image is None else self.reader.family.grid(case.image)

    def _batch_pairs(self) -> int:
        """From the model's size and not from a clock, so that the same job is always cut into the same batches."""
        family = self.reader.family
        vision, language = (sum(map(torch.numel, part.parameters())) for part in (family.vision, family.language))
        patches = (family.size // family.vision.config.patch_size) ** 2
        operations = 2 * (vision * patches + language * ((family.size // family.step) ** 2 + 100))
        slowdown = 5 if family.language.embed_tokens.weight.dtype == torch.float32 else 1
        each = int(_BATCH_OPERATIONS[self._device] / slowdown / operations)
        return self._workers.count * min(max(each, 1), 256)
