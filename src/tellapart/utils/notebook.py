"""HTML for the `_repr_html_` methods that notebooks call to display a result."""

import html
from collections.abc import Iterable, Sequence

from tellapart.utils.text import escape_control_chars

MAX_ROW_COUNT = 50


def _render_element(tag: str, value: object) -> str:
    text = html.escape(escape_control_chars("" if value is None else str(value)))
    return f'<{tag} style="text-align: left">{text}</{tag}>'


def _render_row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(_render_element(tag, value) for value in values)}</tr>"


def render_html_table(
    caption: str, header: Sequence[str], rows: Sequence[Sequence[object]], total: int | None = None
) -> str:
    """Render the first `MAX_ROW_COUNT` of `rows`, with every value escaped.

    `total` is the number of rows, if the caller has already truncated them.
    """
    total = len(rows) if total is None else total
    if total > MAX_ROW_COUNT:
        caption += f" (the first {MAX_ROW_COUNT} of {total:,} rows)"
    head = f"<thead>{_render_row('th', header)}</thead>" if header else ""
    body = "".join(_render_row("td", row) for row in rows[:MAX_ROW_COUNT])
    # The classes stop MathJax 2 and 3 from typesetting the text between two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{_render_element("caption", caption)}'
        f"{head}<tbody>{body}</tbody></table>"
    )
