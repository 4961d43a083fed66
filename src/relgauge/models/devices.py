"""Chooses the device and the number type that models run in.

The precision is part of a stored label's key, so it is chosen without importing torch: a run whose labels are all
stored never pays for that import. Only the functions that return torch objects or load a model import it.
"""

import ctypes
import platform
import re
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from relgauge.common.errors import InputError
from relgauge.common.options import one_of
from relgauge.common.text import tell

if TYPE_CHECKING:
    import numpy as np
    import torch

Precision = Literal["float32", "bfloat16", "float16", "int8", "float8"]
"""int8 and float8 apply to the linear layers only."""

# Virtual Macs, such as GitHub's runners, report a GPU and then fail to allocate more than about 1 GB on it.
_MPS_TRIAL_BYTES = 1536 * 2**20

_requested = "auto"  # not a context variable, because a job's worker threads must see it too


@contextmanager
def use_device(device: str | None) -> Iterator[None]:
    """Apply `--device` to every model that is chosen or loaded inside the block. None leaves the choice as it is."""
    global _requested
    one_of(device or "auto", "--device", "auto", "cpu", "cuda", "mps")
    previous, _requested = _requested, device or _requested
    try:
        yield
    finally:
        _requested = previous


def requested_device() -> str:
    return _requested


def device_type() -> str:
    """What `--device` asked for, or else the best of cuda, mps and cpu that this machine appears to have."""
    if _requested != "auto":
        return _requested
    if platform.system() == "Darwin":
        return "mps" if platform.machine() == "arm64" else "cpu"
    return "cuda" if _cuda_is_available() else "cpu"


def has_cuda() -> bool:
    return device_type() == "cuda"


def choose_precision(asked: str | None = None) -> Precision:
    """What `--precision` asked for, or else bfloat16 on CUDA and on CPUs that have it, and float32 elsewhere."""
    if asked is None or asked == "auto":
        return "bfloat16" if device_type() == "cuda" or cpu_has_bfloat16() else "float32"
    if asked not in get_args(Precision):
        raise InputError(f"the precision {asked!r} is not one of auto, {', '.join(get_args(Precision))}")
    return asked  # type: ignore[return-value]


def refuse_eight_bits(precision: str) -> None:
    if precision in ("int8", "float8"):
        raise InputError(f"--precision {precision} is for Qwen3-VL, SmolVLM and the default judge: leave it out")


def choose_device() -> "torch.device":
    """The device to load a model on, after a trial computation there."""
    import torch

    device = device_type()
    if device == "cpu" or not (failure := _trial_failure(device)):
        return torch.device(device)
    if device == "mps" and _requested == "auto":
        return torch.device("cpu")  # a Mac uses float32 on both, so the labels' key is the same
    raise InputError(
        f"PyTorch cannot use the device {device} ({failure}). "
        "Install a PyTorch build and a driver that support this GPU, or use --device cpu"
    )


def number_type(precision: str) -> "torch.dtype":
    """The type of the activations, and of every weight that is not quantized."""
    import torch

    if precision == "int8":
        return torch.bfloat16 if cpu_has_bfloat16() else torch.float32
    return torch.bfloat16 if precision == "float8" else getattr(torch, precision)


def to_device(array: "np.ndarray", device: "torch.device") -> "torch.Tensor":
    """On CUDA the copy is queued, where a plain one would first wait for all the work that is already queued."""
    import torch

    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def announce_device(precision: str) -> None:
    """Tell the user where a model is about to run, and in which number type."""
    tell(describe_device(precision))


def describe_device(precision: str) -> str:
    import torch

    device = choose_device()
    if device.type == "cuda":
        name = f"cuda ({torch.cuda.get_device_name(device)})"
    elif device.type == "mps":
        name = "mps (Apple GPU)"
    else:
        name = f"cpu ({torch.get_num_threads()} threads)"
    return f"Device: {name}. Precision: {precision}."


def gpu_memory() -> int:
    """The bytes of memory that the chosen GPU has for models, or 0 when models run on the CPU."""
    if device_type() == "cpu":
        return 0
    import torch

    device = choose_device()
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return torch.mps.recommended_max_memory() if device.type == "mps" else 0


def is_out_of_memory(error: Exception) -> bool:
    import torch

    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and several times slower than float32."""
    return _cpu_has("avx512_bf16|amx_bf16")


def cpu_has_int8() -> bool:
    """Whether int8 matrix products are faster than float32 ones on this CPU."""
    return _cpu_has("avx2|avx512_vnni|avx_vnni")


@cache
def _cpu_has(flags: str) -> bool:
    return platform.system() == "Linux" and bool(re.search(rf"\b({flags})\b", Path("/proc/cpuinfo").read_text()))


@cache
def _cuda_is_available() -> bool:
    """What `torch.cuda.is_available()` would say, from PyTorch's build information and the NVIDIA driver."""
    build = _torch_build()
    if build.get("hip"):  # AMD's GPUs also go by the name cuda, and only torch can find them
        import torch

        return torch.cuda.is_available()
    if not build.get("cuda"):
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
    except OSError:
        return False
    # Each call returns 0 on success. The driver applies CUDA_VISIBLE_DEVICES, and writes version 12.8 as 12080.
    gpus, version = ctypes.pointer(ctypes.c_int()), ctypes.pointer(ctypes.c_int())
    if driver.cuInit(0) or driver.cuDeviceGetCount(gpus) or driver.cuDriverGetVersion(version):
        return False
    return gpus[0] > 0 and version[0] // 1000 >= int(build["cuda"].partition(".")[0])


def _torch_build() -> dict[str, Any]:
    """The contents of `torch.version`, without importing the package."""
    package = find_spec("torch")
    return runpy.run_path(str(Path(package.origin).with_name("version.py"))) if package and package.origin else {}


@cache
def _trial_failure(device: str) -> str | None:
    import torch

    try:
        if device == "mps":
            torch.empty(_MPS_TRIAL_BYTES, dtype=torch.uint8, device=device)
            torch.mps.empty_cache()
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the latter
        return str(error).partition("\n")[0][:200]
    return None
