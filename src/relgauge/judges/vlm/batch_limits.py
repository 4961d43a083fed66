"""Batch sizes for a VLM. They are chosen from the GPU's free memory, and halved whenever memory runs out."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from relgauge.common.errors import InputError
from relgauge.models.devices import is_out_of_memory

Outcome = TypeVar("Outcome")

_CPU_TOKENS = {False: 256, True: 1152}  # in scoring and in training: more would no longer be faster
_MIN_TOKENS, _MAX_TOKENS = 256, 16_384
_TOKENS_PER_PICTURE = 512


class BatchLimits:
    def __init__(self, tokens: int, pictures: int, *, training: bool) -> None:
        self.tokens, self.pictures, self._training = tokens, pictures, training
        self.recompute = False  # whether training uses gradient checkpointing

    @classmethod
    def on(cls, device: torch.device, config: Any, *, training: bool) -> "BatchLimits":
        if device.type == "cpu":
            return cls(_CPU_TOKENS[training], 1, training=training)
        if device.type == "mps":  # the CPU and other programs share this memory, so half of it is left to them
            free_bytes = (torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()) // 2
        else:
            free_bytes = torch.cuda.mem_get_info(device)[0]
        return cls.within(free_bytes, config, training=training)

    @classmethod
    def within(cls, free_bytes: int, config: Any, *, training: bool) -> "BatchLimits":
        """A power of two, so that a little more or less free memory gives the same batches."""
        bytes_per_layer = 8 * config.intermediate_size + 40 * config.hidden_size
        bytes_per_token = bytes_per_layer * (config.num_hidden_layers if training else 4)
        fitting = min(max(int(0.7 * free_bytes / bytes_per_token), _MIN_TOKENS), _MAX_TOKENS)
        tokens = 2 ** (fitting.bit_length() - 1)
        return cls(tokens, max(1, tokens // _TOKENS_PER_PICTURE), training=training)

    def run(self, work: Callable[[], Outcome]) -> Outcome:
        """Call `work` until it fits in memory. It must read these limits again on each call."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # The traceback keeps its tensors alive until the except block ends, so free memory only after it.
            (torch.mps if torch.backends.mps.is_available() else torch.cuda).empty_cache()
            self._shrink()

    def _shrink(self) -> None:
        if self.tokens > _MIN_TOKENS:
            self.tokens, self.pictures = self.tokens // 2, max(1, self.pictures // 2)
        elif self._training and not self.recompute:
            self.recompute = True
        else:
            raise InputError(
                "the GPU has too little free memory for even one item: "
                "stop other programs on it, choose a smaller model or --image-size, or use --device cpu"
            )
