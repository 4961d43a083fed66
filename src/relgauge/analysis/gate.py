"""Whether a result should stop a CI job."""

from relgauge.analysis.results import Comparison, Comparisons
from relgauge.common import options
from relgauge.common.errors import GateFailed, InputError


def check_gate_options(gate: bool, fail_on: str | None) -> None:
    if fail_on not in (None, "harmed"):
        raise InputError(f"--fail-on takes harmed, not {fail_on!r}. To fail unless the change passes, use --gate")
    options.not_both(gate=gate or None, **{"fail-on": fail_on})


def enforce_gate(result: Comparison | Comparisons, gate: bool, fail_on: str | None) -> None:
    """`gate` fails unless there is evidence of no harm. `fail_on` fails only on evidence of harm."""
    if (gate and not result.passed) or (fail_on and result.fails_on_harm):
        raise GateFailed(result)
