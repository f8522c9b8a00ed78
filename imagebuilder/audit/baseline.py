"""The findings that a repository already has, so that only new ones fail. Moving a line changes nothing."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.audit.findings import AuditFinding
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text, write_atomically

_LIMIT = 64 * 2**20


class BaselineEntry(msgspec.Struct, frozen=True, order=True, forbid_unknown_fields=True):
    """One known finding, with no line number."""

    file: str
    """From the baseline's folder."""
    rule: str
    about: str


class _Document(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    audit_baseline: Literal[1]
    findings: list[BaselineEntry]


class Baseline:
    """A baseline file. An entry that it holds twice excuses two findings."""

    def __init__(self, path: Path, *, may_be_new: bool = False) -> None:
        self.path = path
        self.folder = os.path.dirname(os.path.abspath(path))
        self.entries: Counter[BaselineEntry] = Counter()
        if not path.exists():
            if not may_be_new:
                raise BadInput(f"there is no baseline {path}", hint="add --update-baseline to write it")
            return
        try:
            self.entries.update(msgspec.json.decode(read_text(path, _LIMIT), type=_Document).findings)
        except msgspec.DecodeError as error:
            raise BadInput(
                f"{path} is not an audit baseline: {error}", hint="restore it, or name a new file"
            ) from error

    def _entry(self, found: AuditFinding) -> BaselineEntry:
        about = ", ".join(f"{key}={value}" for key, value in sorted(found.values.items()))
        return BaselineEntry(os.path.relpath(found.place.path, self.folder), found.rule, about)

    def _covers(self, entry: BaselineEntry, audited: set[str]) -> bool:
        """Return whether this run speaks for the entry's file: it was audited, or is gone."""
        path = os.path.normpath(os.path.join(self.folder, entry.file))
        return path in audited or not os.path.exists(path)

    def subtract(self, findings: list[AuditFinding], audited: set[str]) -> tuple[list[AuditFinding], int]:
        """Return the new findings, and how many entries for the audited files are no longer found."""
        left = self.entries.copy()
        new = []
        for found in findings:
            entry = self._entry(found)
            if left[entry]:
                left[entry] -= 1
            else:
                new.append(found)
        return new, sum(count for entry, count in left.items() if self._covers(entry, audited))

    def update(self, findings: list[AuditFinding], audited: set[str]) -> None:
        """Write these findings to the file, keeping the entries of files that were not audited."""
        kept = Counter({entry: count for entry, count in self.entries.items() if not self._covers(entry, audited)})
        self.entries = kept | Counter(map(self._entry, findings))
        # One finding a line, so that a diff shows what was fixed and what was let in.
        lines = ",\n".join(msgspec.json.encode(entry).decode() for entry in sorted(self.entries.elements()))
        write_atomically(self.path, f'{{"audit-baseline": 1, "findings": [\n{lines}\n]}}\n')
