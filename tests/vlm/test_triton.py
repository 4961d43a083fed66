"""The Triton kernels against the plain ones: on the GPU if there is one, and otherwise in Triton's interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from relgauge.judges.vlm import attention
from relgauge.judges.vlm.packing import Branch, pack
from relgauge.models import fused
from relgauge.models.devices import has_cuda
from relgauge.models.kernel_check import agrees, sample_values

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
LIKE = torch.empty(0, dtype=torch.float16, device="cuda" if has_cuda() else "cpu")
pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")

if not (INTERPRETED or has_cuda()):

    def test_in_the_interpreter():
        """It must be turned on before Triton is imported, and so it needs a process of its own."""
        command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", __file__]
        environment = os.environ | {"TRITON_INTERPRET": "1"}
        done = subprocess.run(command, env=environment, cwd=Path(__file__).parent, capture_output=True, check=False)
        assert done.returncode == 0, done.stdout.decode()


@pytest.mark.skipif(not (INTERPRETED or has_cuda()), reason="runs inside test_in_the_interpreter")
class TestKernels:
    @pytest.fixture(autouse=True)
    def inference(self):
        with pytest.MonkeyPatch.context() as patch, torch.no_grad():
            if INTERPRETED:
                patch.setattr(fused, "_triton_works", lambda _, dtype: dtype == LIKE.dtype)
            assert fused.is_fused(LIKE)
            yield

    def test_the_checks_pass_and_notice_each_wrong_kernel(self, monkeypatch, capsys):
        kernels = fused.triton_kernels()
        map_rows, rotate, tree_attention = kernels.map_rows, kernels.rotate, kernels.tree_attention
        assert fused.kernels_are_right(LIKE, float8=False)
        assert attention._triton_is_right(LIKE.device, LIKE.dtype)
        faults = {"map_rows": lambda *a, **k: [1.1 * t for t in map_rows(*a, **k)], "rotate": lambda *a: -rotate(*a)}
        for name, fault in faults.items():
            with monkeypatch.context() as patch:
                patch.setattr(kernels, name, fault)
                assert not fused.kernels_are_right(LIKE, float8=False)
        monkeypatch.setattr(kernels, "tree_attention", lambda *a: tree_attention(*a).roll(1, 0))
        assert not attention._triton_is_right.__wrapped__(LIKE.device, LIKE.dtype)
        assert "plain one is used" in capsys.readouterr().err

    @pytest.mark.parametrize("width", [576, 2560, 9728])
    @pytest.mark.parametrize("float8", [False, True])
    def test_rows_of_real_widths(self, width, float8):
        rows, up = sample_values(2, 4, width) * torch.tensor([0, 0.1, 1, 20])[:, None]
        weight, bias = sample_values(2, width, seed=1)
        steps = [
            lambda put: fused.norm(put(rows), put(weight), None, 1e-6, float8=float8),
            lambda put: fused.norm(put(rows + 1), put(weight), put(bias), 1e-2, float8=float8),
            lambda put: fused.swiglu(put(rows), put(up), float8=float8),
        ]
        for step in steps:
            found, expected = step(lambda part: part.to(LIKE)), step(lambda part: part.half().float())
            values = found.values.float() * found.scales if float8 else found
            # The interpreter rounds to float8 less exactly than a GPU does.
            assert agrees(lambda: values, expected, (0.2 if INTERPRETED else 0.04) if float8 else 0.001)  # noqa: B023

    @pytest.mark.parametrize(("heads", "width", "has_norm"), [(32, 128, True), (16, 72, False), (9, 64, False)])
    def test_the_rotary_embedding_of_a_strided_input(self, heads, width, has_norm):
        projected, angles, weight = (
            sample_values(3, 2, heads, width),
            sample_values(3, width // 2),
            sample_values(width),
        )
        found, expected = (
            fused.rotate(
                projected.to(like)[:, 1], angles.cos().to(like), angles.sin().to(like), *[weight.to(like)] * has_norm
            )
            for like in (LIKE, torch.empty(0))
        )
        assert agrees(lambda: found, expected, 0.003)

    @settings(max_examples=5 if INTERPRETED else 50, derandomize=True, deadline=None, database=None)
    @given(
        st.integers(1, 150),
        st.lists(st.tuples(st.integers(0, 150), st.lists(st.integers(1, 40), min_size=1, max_size=5)), min_size=1),
        st.booleans(),
        st.sampled_from([24, 128]),
    )
    def test_attention_over_any_tree(self, prefix, items, is_cached, width):
        branches = [Branch([0] * length, [[0] * size for size in queries]) for length, queries in items[:3]]
        fast, plain = (
            pack([0] * prefix, branches, prefix_is_cached=is_cached, like=like) for like in (LIKE, torch.empty(0))
        )
        assert isinstance(fast.layout, attention.TritonAttention)
        query = sample_values(len(fast.tokens), 4, width)
        key_values = sample_values(2, 2, len(query) + prefix * is_cached, width, seed=1)
        found = fast.layout.attend(query.to(LIKE), tuple(key_values.to(LIKE)), 0.2)
        assert agrees(lambda: found, plain.layout.attend(query, tuple(key_values), 0.2), 0.005)
