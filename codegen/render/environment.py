"""The Jinja environment that all templates share."""

from collections.abc import Iterable
from functools import cache

import jinja2

from .lines import INDENT, LINE_WIDTH, source


def bracketed(items: Iterable[str], opening: str, closing: str, depth: int = 0) -> str:
    """`opening`, the items and `closing`: on one line if that fits at `depth`, else filled between them."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if len(INDENT * depth + line) <= LINE_WIDTH or not items:
        return line
    margin = INDENT * (depth + 1)
    rows = [margin + items[0] + ","]
    for item in items[1:]:
        if len(rows[-1]) + len(item) + 2 <= LINE_WIDTH:
            rows[-1] += f" {item},"
        else:
            rows.append(f"{margin}{item},")
    return "\n".join([opening, *rows, INDENT * depth + closing])


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("opsmith.templates", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters |= {"bracketed": bracketed, "source": source}
    return jinja


def render(template: str, **values: object) -> str:
    return environment().get_template(template).render(values)
