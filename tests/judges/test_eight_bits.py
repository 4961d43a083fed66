"""int8 on real models, and float8's arithmetic on the CPU."""

import numpy as np
import polars as pl
import pytest
import tiny_vlms
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import relgauge
from relgauge import InputError
from relgauge.demo_shop.drawings import draw
from relgauge.judges.choose import choose_judge
from relgauge.judges.protocol import Case
from relgauge.models import linear
from relgauge.models.devices import cpu_has_int8, device_type
from relgauge.models.linear import frozen_linear

needs_int8 = pytest.mark.skipif(device_type() != "cpu" or not cpu_has_int8(), reason="needs a CPU with AVX2")
CASES = [
    Case({}, draw("mug", "blue", "plain"), ["a blue mug", "a red dress"]),
    Case({"title": ["Three-seat leather sofa"]}, None, ["couch", "garden hose"]),
]


@pytest.mark.parametrize(("precision", "error"), [pytest.param("int8", 0.025, marks=needs_int8), ("float8", 0.08)])
@given(st.integers(0, 99), st.sampled_from([torch.bfloat16, torch.float32]), st.booleans(), st.booleans())
def test_each_token_is_near_exact_whatever_the_others_are(precision, error, seed, dtype, after_gelu, has_bias):
    torch.manual_seed(seed)
    inputs = torch.randn(1, 6, 64) * torch.tensor([0, 0.01, 1, 0.3, 30, 1e5])[:, None]
    inputs = (functional.gelu(inputs) if after_gelu else inputs).to(dtype)
    weight, bias = torch.randn(48, 64).to(dtype), torch.randn(48).to(dtype) if has_bias else None
    weight[0] = 0
    layer, given_inputs = frozen_linear(weight, bias, precision, after_gelu=after_gelu), inputs.clone()
    found, exact = layer(inputs), functional.linear(inputs, weight, bias).float()
    assert ((found - exact).norm(dim=-1) <= 2 * error * exact.norm(dim=-1)).all()
    assert (found - exact).norm() <= error * exact.norm()
    torch.testing.assert_close(layer(inputs[:, 2:3]), found[:, 2:3])
    assert torch.equal(inputs, given_inputs)


@needs_int8
def test_an_overflow_is_never_a_number():
    inputs = torch.ones(3, 16).bfloat16()
    inputs[0, 0], inputs[1, 0] = torch.inf, torch.nan
    found = frozen_linear(torch.randn(16, 16).bfloat16(), None, "int8")(inputs)
    assert found.isfinite().any(dim=1).tolist() == [False, False, True]


@needs_int8
@pytest.mark.parametrize("name", ["default", "HuggingFaceTB/SmolVLM-256M-Instruct"])
def test_int8_is_another_judge_with_nearly_the_same_scores(name):
    settings = {} if name == "default" else {"image_size": 256}
    specs = [choose_judge(name, precision=precision, **settings) for precision in ("int8", "float32")]
    rough, exact = (spec.load().grade(CASES) @ np.arange(5) for spec in specs)
    assert 0 < np.abs(rough - exact).max() < 0.25
    assert specs[0].fingerprint != specs[1].fingerprint


@pytest.mark.parametrize("precision", [pytest.param("int8", marks=needs_int8), "float8"])
def test_qwen_runs_in_eight_bits(tmp_path, monkeypatch, precision):
    monkeypatch.setattr("relgauge.judges.vlm.judge.require_hardware", lambda *_: None)
    qwen = tiny_vlms.save_qwen(tmp_path)
    rough, exact = (choose_judge(qwen, image_size=64, precision=p).load().grade(CASES) for p in (precision, "float32"))
    np.testing.assert_allclose(rough, exact, atol=0.03)


@pytest.fixture
def unchecked_kernels():
    checks = linear._int8_kernel, linear._float8_kernel, linear._packed_kernel_works
    for check in checks:
        check.cache_clear()
    yield
    for check in checks:
        check.cache_clear()


def removed(*_, **__):
    raise AttributeError("no such operator")


@pytest.mark.parametrize("fault", ["removed", "wrong"])
@pytest.mark.parametrize(
    ("precision", "owner", "operator"),
    [("int8", torch.ops.onednn, "qlinear_pointwise"), ("float8", torch, "_scaled_mm")],
    ids=["int8", "float8"],
)
def test_a_changed_operator_gives_way_to_the_plain_layer(
    unchecked_kernels, monkeypatch, capsys, precision, owner, operator, fault
):
    real = getattr(owner, operator)
    monkeypatch.setattr(owner, operator, removed if fault == "removed" else lambda *a, **k: 1.2 * real(*a, **k))
    inputs, weight = torch.randn(2, 32, 32).bfloat16()
    for _ in range(2):
        assert torch.equal(frozen_linear(weight, None, precision)(inputs), functional.linear(inputs, weight))
    assert capsys.readouterr().err.count("plain one is used") == 1


@pytest.mark.parametrize(("scale", "is_used"), [(1, True), (1.2, False)])
def test_the_packed_bfloat16_product_is_used_only_if_it_is_right(unchecked_kernels, monkeypatch, scale, is_used):
    def product(inputs, weight, bias, activation, _, approximate):
        outputs = scale * functional.linear(inputs, weight, bias)
        return functional.gelu(outputs, approximate=approximate) if activation == "gelu" else outputs

    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", lambda weight, _: weight)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", product)
    assert isinstance(frozen_linear(torch.ones(8, 8).bfloat16(), None), linear._Packed) == is_used


@needs_int8
def test_the_largest_int8_sums_do_not_overflow():
    ones = torch.ones(32, 64)
    assert (frozen_linear(ones, None, "int8")(ones) - 64).abs().max() < 0.01


@pytest.mark.skipif(device_type() != "cpu", reason="is about machines with no GPU")
def test_what_cannot_run_in_eight_bits_is_refused(tmp_path):
    pairs = pl.DataFrame({"query": ["hat"], "item_id": ["1"], "title": ["Red hat"]})
    with pytest.raises(InputError, match="float8 needs an NVIDIA GPU"):
        relgauge.label(pairs, items=pairs, precision="float8")
    with pytest.raises(InputError, match="add --device cpu"):
        linear.require_hardware("int8", torch.device("mps"))
    with pytest.raises(InputError, match="is for Qwen3-VL, SmolVLM and the default judge"):
        relgauge.label(pairs, items=pairs, judge=tiny_vlms.save_llava(tmp_path), precision="int8")
