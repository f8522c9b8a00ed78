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
    """Return an element with this content.

    `class_` is `class` and `aria_label` is `aria-label`. An attribute that is None is left out.
    """
    written = "".join(_attribute(key, value) for key, value in attributes.items() if value is not None)
    if name in _VOID:
        return Markup(f"<{name}{written}>")
    return Markup(f"<{name}{written}>{_render(content)}</{name}>")


def flag(is_set: bool) -> str | None:
    """Return the value for an attribute that is only there or not, such as `open`."""
    if is_set:
        return ""
    return None


def _attribute(key: str, value: str | float) -> str:
    name = key.rstrip("_").replace("_", "-")
    if isinstance(value, str):
        return f' {name}="{_escape(value)}"'
    return f' {name}="{round(value, 1)}"'


def _render(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return _escape(content)
    return "".join(map(_render, content or ()))


def _escape(text: str) -> str:
    return html.escape(escape_controls(text))


def badges(marks: Iterable[str]) -> list[Markup]:
    """Return a badge for each mark."""
    return [tag("span", mark.lower(), class_=f"badge {mark.lower()}") for mark in marks]
