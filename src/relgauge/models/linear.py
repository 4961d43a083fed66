"""Frozen linear layers, in the quickest form for each precision. All of them run on kernels that ship with PyTorch.

In eight bits, each token and each row of weights has a scale of its own. So nothing is calibrated, and a token's
result does not depend on its batch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relgauge.common.errors import InputError
from relgauge.models.devices import cpu_has_int8

_USUAL_TOKENS = 1024  # a hint for the order of packed weights
_TINY = 1e-20
_WHOLE = 1.5 * 2**23  # 32-bit floats near it are whole numbers
_CACHED = 800_000  # numbers rounded at once


def frozen_linear(
    weight: Tensor, bias: Tensor | None, precision: str = "", *, gelu: str | None = None, after_gelu: bool = False
) -> nn.Module:
    """`gelu` ends it in that approximation of GELU, "none" or "tanh". `after_gelu`: its inputs come from one."""
    weight, bias = weight.detach(), None if bias is None else bias.detach()
    if precision == "int8":
        return _Int8(weight, bias, gelu, after_gelu)
    if precision == "float8" and not any(side % 16 for side in weight.shape):  # the kernel takes no other shape
        return _Float8(weight, bias, gelu)
    return _Packed(weight, bias, gelu) if is_packable(weight) else _Plain(weight, bias, gelu)


def is_packable(weight: Tensor) -> bool:
    if not (weight.is_cpu and weight.dtype == torch.bfloat16 and torch.backends.mkldnn.is_available()):
        return False
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def require_hardware(precision: str, device: torch.device) -> None:
    """Without VNNI, oneDNN's sums of 8-bit products overflow in silence."""
    if precision == "int8" and not (device.type == "cpu" and cpu_has_int8() and _sums_hold()):
        lack = "a GPU is quicker without it" if device.type == "cuda" else "this machine is not one"
        raise InputError(f"--precision int8 is for Linux CPUs with VNNI instructions, and {lack}: leave it out")
    if precision == "float8" and not (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)):
        raise InputError("--precision float8 needs an NVIDIA GPU such as an L4 or H100. On a CPU, int8 is the like")


def _sums_hold() -> bool:
    """oneDNN can be told to use fewer instructions than the processor has."""
    ones = torch.ones(32, 64)
    return bool((_Int8(ones, None, None, after_gelu=False)(ones) - 64).abs().max() < 1)


class _Plain(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None) -> None:
        super().__init__()
        self._weight, self._bias, self._gelu = weight, bias, gelu

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._product(inputs)
        return torch.ops.aten.gelu_(outputs, approximate=self._gelu) if self._gelu else outputs

    def _product(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self._weight, self._bias)


class _Packed(_Plain):
    """The weight is put in oneDNN's order once, not at each call, and GELU is fused into the product."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None) -> None:
        super().__init__(torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_TOKENS), bias, gelu)

    def forward(self, inputs: Tensor) -> Tensor:
        ending = "gelu" if self._gelu else "none"
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, ending, [], self._gelu or "")


class _Int8(_Plain):
    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None, after_gelu: bool) -> None:
        steps = _steps(weight, 127).float()
        packed = torch.ops.onednn.qlinear_prepack((weight / steps).round_().clamp_(-127, 127).to(torch.int8), None)
        # Exact GELU is five times as quick as the tanh form, and they differ by far less than a step.
        super().__init__(packed, bias, gelu and "none")
        self._steps, self._no_shifts = steps.flatten(), torch.zeros(len(weight), dtype=torch.int64)
        # GELU never falls below -0.17, so its outputs get most of the 256 steps.
        self._after_gelu, self._zero = after_gelu, 32 if after_gelu else 128
        self._whole = torch.full(weight.shape[1:], _WHOLE + self._zero)

    def _product(self, inputs: Tensor) -> Tensor:
        # The tops leave room for a step's own rounding to 16 bits: a count past 255 would wrap round.
        steps = _steps(inputs, 221 if self._after_gelu else 126)
        if self._after_gelu:
            steps = torch.maximum(steps, (steps * (221 / 31)).clamp_(max=0.18 / 32))
        counts, weight = self._counts(inputs, steps), (self._weight, self._steps, self._no_shifts)
        sums = torch.ops.onednn.qlinear_pointwise(
            counts, 1.0, self._zero, *weight, None, 1.0, 0, inputs.dtype, "none", [], ""
        )
        return sums.mul_(steps) if self._bias is None else torch.addcmul(self._bias, sums, steps, out=sums)

    def _counts(self, inputs: Tensor, steps: Tensor) -> Tensor:
        """Added to _WHOLE, a float is rounded and its last byte is the count: twice as quick as round and cast."""
        counts, rows = torch.empty(inputs.shape, dtype=torch.uint8), max(1, _CACHED // inputs.shape[-1])
        parts = (part.view(-1, part.shape[-1]).split(rows) for part in (inputs.contiguous(), 1 / steps.float(), counts))
        for some, scales, into in zip(*parts, strict=True):
            wide = some.to(torch.float32, copy=True)
            into.copy_(torch.addcmul(self._whole, wide, scales, out=wide).view(torch.int32))
        return counts


class _Float8(_Plain):
    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None) -> None:
        rounded, scales = self._rounded(weight)
        super().__init__(rounded.T, bias, gelu)
        self._scales = scales.view(1, -1)

    def _product(self, inputs: Tensor) -> Tensor:
        rounded, scales = self._rounded(inputs.flatten(0, -2))
        outputs = torch._scaled_mm(rounded, self._weight, scales, self._scales, self._bias, out_dtype=inputs.dtype)
        return outputs.unflatten(0, inputs.shape[:-1])

    @staticmethod
    def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
        scales = _steps(rows, 416)  # the type ends at 448, and what rounds past that is NaN
        return (rows / scales).to(torch.float8_e4m3fn).contiguous(), scales.float()


def _steps(rows: Tensor, top: int) -> Tensor:
    """For each row, what its largest size is `top` times of."""
    if rows.is_cpu and rows.dtype == torch.bfloat16:  # without their signs, floats order as integers do: 3x as quick
        largest = (rows.view(torch.int16) & 0x7FFF).amax(-1, keepdim=True).view(rows.dtype)
    else:
        largest = rows.abs().amax(-1, keepdim=True)
    return largest.div_(top).clamp_(min=_TINY)
