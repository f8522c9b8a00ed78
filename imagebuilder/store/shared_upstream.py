"""Upstream as `lock` sees it: a pin that stays may by now be only in the shared store."""

from __future__ import annotations

from collections.abc import Iterable

from imagebuilder.model.errors import Refused, Unavailable
from imagebuilder.store.upstream import Upstream


class UpstreamOrShared(Upstream):
    def download(self, what: str, urls: Iterable[str], expected: str | None) -> str:
        try:
            return super().download(what, urls, expected)
        except (Unavailable, Refused):
            shared = self.workspace.shared
            if expected and shared and shared.take_file(what, expected):
                return expected
            raise

    def snapshot(self, what: str, address: str, object_id: str) -> str:
        try:
            return super().snapshot(what, address, object_id)
        except (Unavailable, Refused):
            shared = self.workspace.shared
            if shared and shared.take_commit(what, object_id):
                return object_id
            raise
