"""An ordinal classifier over an encoder's logit and the lexical overlap features, for training and judging."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification

from relgauge.judges import overlap
from relgauge.judges.default.tokens import PairTokenizer
from relgauge.judges.protocol import Case
from relgauge.judges.vlm.loading import loading
from relgauge.models.devices import choose_device
from relgauge.stats.ordinal import LEAST_CHANCE, Ordinal

_HEAD = "head.safetensors"
_PAIRS_A_PASS = 32


class Pair(NamedTuple):
    ids: NDArray[np.int32]
    text_start: int
    overlap: NDArray[np.float32]


def encode(tokenizer: PairTokenizer, cases: Sequence[Case]) -> list[Pair]:
    rows = zip(tokenizer(overlap.text_pairs(cases)), overlap.overlaps(cases), strict=True)
    return [Pair(np.array(tokens.ids, np.int32), tokens.text_start, shares) for tokens, shares in rows]


class Classifier(nn.Module):
    def __init__(self, folder: Path, levels: int, dtype: torch.dtype) -> None:
        """A cross-encoder keeps its own last layer, and any other encoder gets a new one."""
        super().__init__()
        with loading(folder):
            config = AutoConfig.from_pretrained(folder, num_labels=1, trust_remote_code=False)
            config.attention_probs_dropout_prob = 0.0  # drawing it would cost more than the attention itself
            self.encoder = AutoModelForSequenceClassification.from_pretrained(
                folder,
                config=config,
                dtype=dtype,
                ignore_mismatched_sizes=True,
                use_safetensors=True,
                # On a CPU, the fused kernel's backward pass is slower than plain products.
                attn_implementation="eager" if choose_device().type == "cpu" else None,
            )
        self.head = nn.ParameterDict({"weights": torch.zeros(1 + overlap.WIDTH), "cuts": torch.zeros(levels - 1)})
        self.to(choose_device()).eval()

    def signals(self, pairs: Sequence[Pair]) -> Tensor:
        config, device = self.encoder.config, self.encoder.device
        rows = [torch.from_numpy(pair.ids) for pair in pairs]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=config.pad_token_id or 0).long()
        places = torch.arange(ids.shape[1])
        starts, ends = torch.tensor([(pair.text_start, len(pair.ids)) for pair in pairs]).T[..., None]
        inputs = {"input_ids": ids, "attention_mask": (places < ends).long()}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = (places >= starts).long()
        logits = self.encoder(**{name: values.to(device) for name, values in inputs.items()}).logits.float()
        return torch.cat([logits, torch.from_numpy(np.stack([pair.overlap for pair in pairs])).to(device)], dim=1)

    def forward(self, pairs: Sequence[Pair]) -> Tensor:
        """The logarithm of each level's chance."""
        sums = (self.signals(pairs) * self.head["weights"]).sum(dim=1, keepdim=True)
        below = (self.head["cuts"].cummax(0).values - sums).sigmoid()
        return below.diff(prepend=torch.zeros_like(sums), append=torch.ones_like(sums)).clamp(LEAST_CHANCE).log()

    @torch.no_grad()
    def read_all(self, pairs: Sequence[Pair], *, signals: bool = False) -> NDArray[np.float32]:
        """`forward`, or `signals`, of any number of pairs. Those of like length run together."""
        order, read = np.argsort([len(pair.ids) for pair in pairs], kind="stable"), self.signals if signals else self
        parts = np.array_split(order, -(-len(pairs) // _PAIRS_A_PASS))
        return torch.cat([read([pairs[row] for row in part.tolist()]) for part in parts]).cpu().numpy()[order.argsort()]

    def set_head(self, head: Ordinal) -> None:
        self.head.load_state_dict({name: torch.from_numpy(values) for name, values in head._asdict().items()})

    def save(self, folder: Path) -> None:
        with loading(folder):
            self.encoder.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD)

    @classmethod
    def load(cls, folder: Path, levels: int, dtype: torch.dtype) -> "Classifier":
        classifier = cls(folder, levels, dtype)
        with loading(folder):
            classifier.head.load_state_dict(load_file(folder / _HEAD))
        return classifier
