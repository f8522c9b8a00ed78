"""Building HTML and SVG so that all text is escaped, unless it was made here."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from imagebuilder.common.text import escape_controls

_VOID = ("meta",)


class Markup(str):
    """Text that is already safe."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """`class_` is `class` and `aria_label` is `aria-label`. An attribute that is None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(value) if isinstance(value, str) else round(value, 1)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>" if name in _VOID else f"<{name}{written}>{_render(content)}</{name}>")


def _render(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return _escape(content)
    return "".join(map(_render, content or ()))


def _escape(text: str) -> str:
    return html.escape(escape_controls(text))


def badges(marks: Iterable[str]) -> list[Markup]:
    return [tag("span", mark.lower(), class_=f"badge {mark.lower()}") for mark in marks]
