"""The device and number type for this machine. Precision is part of a label's key, so it is found without torch."""

import os
import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from relgauge.common.errors import InputError

if TYPE_CHECKING:
    import torch

Precision = Literal["float32", "bfloat16", "float16", "int8", "float8"]
"""The last two are those of the linear layers alone."""


def choose_precision(asked: str | None = None) -> Precision:
    """What was asked for, or else bfloat16 where the hardware multiplies it natively and float32 elsewhere."""
    if asked is None or asked == "auto":
        return "bfloat16" if has_cuda() or cpu_has_bfloat16() else "float32"
    if asked not in get_args(Precision):
        raise InputError(f"the precision {asked!r} is not one of auto, {', '.join(get_args(Precision))}")
    return asked  # type: ignore[return-value]


def refuse_eight_bits(precision: str) -> None:
    if precision in ("int8", "float8"):
        raise InputError(f"--precision {precision} is for Qwen3-VL, SmolVLM and the default judge: leave it out")


def choose_device() -> "torch.device":
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def number_type(precision: str) -> "torch.dtype":
    import torch

    if precision == "int8":
        return torch.bfloat16 if cpu_has_bfloat16() else torch.float32
    return torch.bfloat16 if precision == "float8" else getattr(torch, precision)


def cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and several times slower than float32."""
    return _cpu_has("avx512_bf16|amx_bf16")


def cpu_has_int8() -> bool:
    return _cpu_has("avx512_vnni|avx_vnni")


@cache
def _cpu_has(flags: str) -> bool:
    return platform.system() == "Linux" and bool(re.search(rf"\b({flags})\b", Path("/proc/cpuinfo").read_text()))


def has_cuda() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = Path("/dev/nvidiactl").exists()
    return has_driver and not hidden and "+cpu" not in version("torch")
