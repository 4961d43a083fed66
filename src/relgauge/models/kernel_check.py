"""Compares a fast kernel with a plain one before it is used.

The fast kernels rely on private PyTorch operators, or on behaviour that PyTorch does not promise, so another release
or another device may break them or change their results.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from relgauge.common.text import tell


def agrees(fast: Callable[[], Tensor], expected: Tensor, tolerance: float) -> bool:
    """Whether `fast` runs, and the relative error of each row of its result is at most `tolerance`."""
    try:
        found = fast().detach().float().cpu()
    except torch.OutOfMemoryError:
        raise  # it says nothing about the kernel
    except Exception:  # a changed operator can fail in any way
        return False
    expected = expected.detach().float().cpu()
    if found.shape != expected.shape:
        return False
    return bool(((found - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all())


def report_fallback(kernel: str) -> None:
    tell(f"The fast {kernel} does not work with PyTorch {torch.__version__} here, so a slower, plain one is used.")


def sample_values(*shape: int, seed: int = 0) -> Tensor:
    """The same normally distributed values on every call, without touching the global random state."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
