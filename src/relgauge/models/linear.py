"""Frozen linear layers, in the fastest form for each precision. All of them run on kernels that ship with PyTorch.

The 8-bit forms use dynamic quantization, with one scale for each token and one for each row of weights. So nothing is
calibrated, and a token's result does not depend on the rest of its batch.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from relgauge.common.errors import InputError
from relgauge.models.fused import Float8Rows, to_float8
from relgauge.models.kernel_check import agrees, report_fallback, sample_values

_TYPICAL_BATCH_TOKENS = 1024  # oneDNN chooses the layout of packed weights for this batch size
_SMALLEST_SCALE = 1e-20
_ROUNDING_OFFSET = 1.5 * 2**23  # float32 values near this one are all whole numbers
_QUANTIZE_AT_ONCE = 800_000  # values, so that they stay in the CPU cache

_Kernel = Callable[[Tensor, Tensor | None, str | None, bool], nn.Module]


def frozen_linear(
    weight: Tensor, bias: Tensor | None, precision: str = "", *, gelu: str | None = None, after_gelu: bool = False
) -> nn.Module:
    """A linear layer for inference.

    `gelu` ("none" or "tanh") applies that approximation of GELU to the output. `after_gelu` says that the input is
    the output of a GELU, which int8 can quantize more finely.
    """
    kernel: _Kernel = _Plain
    if precision == "int8":
        kernel = _int8_kernel(weight.dtype)
    elif precision == "float8" and not any(side % 16 for side in weight.shape):  # the kernel takes no other shape
        kernel = _float8_kernel(weight.device, weight.dtype)
    elif is_packable(weight):
        kernel = _Packed
    return kernel(weight.detach(), None if bias is None else bias.detach(), gelu, after_gelu)


def is_packable(weight: Tensor) -> bool:
    """Whether oneDNN's prepacked bfloat16 product works for a weight of this device and type."""
    return weight.is_cpu and weight.dtype == torch.bfloat16 and _packed_kernel_works()


def takes_float8(*layers: nn.Module) -> bool:
    """Whether all of these layers accept `Float8Rows`."""
    return all(isinstance(layer, _Float8) for layer in layers)


def require_hardware(precision: str, device: torch.device) -> None:
    if precision == "int8" and device.type != "cpu":
        raise InputError(
            "--precision int8 is for CPUs, and a GPU is faster without it: leave it out, or add --device cpu"
        )
    if precision == "float8" and not (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)):
        raise InputError("--precision float8 needs an NVIDIA GPU such as an L4 or H100. On a CPU, use int8")


@cache
def _packed_kernel_works() -> bool:
    is_supported = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    if not (torch.backends.mkldnn.is_available() and is_supported()):
        return False
    return _first_working("bfloat16", [_Packed], torch.device("cpu"), torch.bfloat16, tolerance=0.02) is _Packed


@cache
def _int8_kernel(dtype: torch.dtype) -> _Kernel:
    # Without VNNI instructions, oneDNN adds pairs of products in 16 bits, which overflow unless weights have 7 bits.
    kernels = [partial(_Int8, largest_weight=127), partial(_Int8, largest_weight=63)]
    return _first_working("int8", list(kernels), torch.device("cpu"), dtype, tolerance=0.05)


@cache
def _float8_kernel(device: torch.device, dtype: torch.dtype) -> _Kernel:
    return _first_working("float8", [_Float8], device, dtype, tolerance=0.1)


def _first_working(
    name: str, kernels: list[_Kernel], device: torch.device, dtype: torch.dtype, tolerance: float
) -> _Kernel:
    """The first of the kernels that agrees with a plain float32 layer, or else the plain layer."""
    inputs, weight, bias = sample_values(32, 64), sample_values(48, 64, seed=1) / 8, sample_values(48, seed=2)
    inputs[0], weight[0] = 1, 1  # the largest possible sums, to reveal an overflow

    def works(kernel: _Kernel, rows: Tensor, bias: Tensor | None, gelu: str | None, after_gelu: bool) -> bool:
        def fast() -> Tensor:
            placed_bias = None if bias is None else bias.to(device, dtype)
            return kernel(weight.to(device, dtype), placed_bias, gelu, after_gelu)(rows.to(device, dtype))

        return agrees(fast, _Plain(weight, bias, gelu)(rows), tolerance)

    for kernel in kernels:
        if works(kernel, inputs, bias, "tanh", False) and works(kernel, functional.gelu(inputs), None, None, True):
            return kernel
    report_fallback(f"{name} matrix product")
    return _Plain


class _Plain(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None, after_gelu: bool = False) -> None:
        super().__init__()
        self._weight, self._bias, self._gelu, self._after_gelu = weight, bias, gelu, after_gelu

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._product(inputs)
        return torch.ops.aten.gelu_(outputs, approximate=self._gelu) if self._gelu else outputs

    def _product(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self._weight, self._bias)


class _Packed(_Plain):
    """The weight is put in oneDNN's layout once, not at each call, and GELU is fused into the product."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None, after_gelu: bool) -> None:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_BATCH_TOKENS)
        super().__init__(packed, bias, gelu)

    def forward(self, inputs: Tensor) -> Tensor:
        activation = "gelu" if self._gelu else "none"
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, activation, [], self._gelu or "")


class _Int8(_Plain):
    def __init__(
        self, weight: Tensor, bias: Tensor | None, gelu: str | None, after_gelu: bool, *, largest_weight: int
    ) -> None:
        scales = _row_scales(weight, largest_weight).float()
        quantized = (weight / scales).round_().clamp_(-largest_weight, largest_weight).to(torch.int8)
        # Exact GELU is five times as fast as the tanh form, and they differ by far less than the quantization error.
        super().__init__(torch.ops.onednn.qlinear_prepack(quantized, None), bias, gelu and "none", after_gelu)
        self._scales, self._weight_zero_points = scales.flatten(), torch.zeros(len(weight), dtype=torch.int64)
        # GELU never falls below -0.17, so its positive outputs get most of the 256 levels.
        self._zero_point = 32 if after_gelu else 128
        self._offset = torch.full(weight.shape[1:], _ROUNDING_OFFSET + self._zero_point)

    def _product(self, inputs: Tensor) -> Tensor:
        # These limits leave room for the scale's own rounding to 16 bits: a value past 255 would wrap around.
        scales = _row_scales(inputs, 221 if self._after_gelu else 126)
        if self._after_gelu:
            scales = torch.maximum(scales, (scales * (221 / 31)).clamp_(max=0.18 / 32))
        quantized, weight = self._quantize(inputs, scales), (self._weight, self._scales, self._weight_zero_points)
        sums = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, self._zero_point, *weight, None, 1.0, 0, inputs.dtype, "none", [], ""
        )
        return sums.mul_(scales) if self._bias is None else torch.addcmul(self._bias, sums, scales, out=sums)

    def _quantize(self, inputs: Tensor, scales: Tensor) -> Tensor:
        """Adding the offset rounds a float and leaves the result in its low byte: twice as fast as round and cast."""
        quantized = torch.empty(inputs.shape, dtype=torch.uint8)
        rows = max(1, _QUANTIZE_AT_ONCE // inputs.shape[-1])
        tensors = inputs.contiguous(), 1 / scales.float(), quantized
        for values, factors, into in zip(*(part.view(-1, part.shape[-1]).split(rows) for part in tensors), strict=True):
            wide = values.float()
            reusable = None if wide is values else wide
            into.copy_(torch.addcmul(self._offset, wide, factors, out=reusable).view(torch.int32))
        return quantized


class _Float8(_Plain):
    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None, after_gelu: bool) -> None:
        quantized = to_float8(weight)
        super().__init__(quantized.values.T, bias, gelu)
        self._scales = quantized.scales.view(1, -1)

    def _product(self, inputs: Tensor | Float8Rows) -> Tensor:
        if isinstance(inputs, Tensor):
            return self._product(to_float8(inputs.flatten(0, -2))).unflatten(0, inputs.shape[:-1])
        factors = inputs.values, self._weight, inputs.scales, self._scales
        return torch._scaled_mm(*factors, self._bias, out_dtype=inputs.dtype, use_fast_accum=True)


def _row_scales(rows: Tensor, limit: int) -> Tensor:
    """For each row, the scale that maps its largest absolute value to `limit`."""
    if rows.is_cpu and rows.dtype == torch.bfloat16:  # without their signs, floats sort as integers do: 3x as fast
        largest = (rows.view(torch.int16) & 0x7FFF).amax(-1, keepdim=True).view(rows.dtype)
    else:
        largest = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
    return largest.div_(limit).clamp_(min=_SMALLEST_SCALE)
