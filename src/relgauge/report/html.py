"""Templates to HTML. Every value is escaped unless it is `Markup`."""

from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from relgauge.common import numbers
from relgauge.common.text import printable


def render(template: str, **values: Any) -> str:
    return environment("relgauge.report").get_template(template).render(values)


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
    shown = (numbers.percent, numbers.lift_range, numbers.setting, numbers.p_value, numbers.counted)
    jinja.globals |= {function.__name__: function for function in shown}
    jinja.filters["thousands"] = "{:,}".format
    return jinja
