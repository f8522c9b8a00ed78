"""Showing the values of an image's config."""

from __future__ import annotations

from imagebuilder.model.secrets import shown_value

__all__ = ["shown_value"]
