"""Templates to HTML. Every value is escaped unless it is `Markup`."""

from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import escape

from relgauge.common import numbers
from relgauge.common.text import printable
from relgauge.report.overview import clipped
from relgauge.stats.arrays import ZERO


def render(template: str, **values: Any) -> str:
    return environment("relgauge.report").get_template(template).render(values)


def signed(change: float) -> str:
    """A change in a query's score."""
    return "0" if abs(change) <= ZERO else f"{change:+.3f}" if abs(change) >= 0.0005 else f"{change:+.1g}"


def tone(change: float) -> str:
    return "good" if change > ZERO else "bad" if change < -ZERO else "plain"


def visible(value: Any) -> Any:
    return printable(value.replace("\t", " ").replace("\r", "")) if type(value) is str else value


@cache
def environment(*packages: str) -> Environment:
    """Finds templates in the `templates` folder of each package."""
    jinja = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = (numbers.percent, numbers.lift_range, numbers.setting, numbers.p_value, numbers.counted)
    shown = (*formats, clipped, signed, tone, zip)
    jinja.globals |= {function.__name__: function for function in shown}
    jinja.filters["thousands"] = "{:,}".format
    jinja.filters["exact"] = escape  # for a value that the page sends back, whose control characters must stay
    return jinja
