"""The scripts and documents that a config points at, each looked into once."""

from __future__ import annotations

from imagebuilder.audit.findings import AuditFinding, Place
from imagebuilder.audit.nodes import Value, compose
from imagebuilder.audit.scripts import Audited, audit_script
from imagebuilder.audit.tree import Tree


class Neighbours:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.jobs: dict[str, Audited] = {}
        self.sourced: set[Place] = set()
        """Commands that some script has run through `source`."""
        self._documents: dict[str, list[Value]] = {}

    def job(self, path: str) -> Audited:
        """A script that runs when a job starts."""
        if path not in self.jobs:
            self.jobs[path] = audit_script(self.tree, path, at_start=True)
            self.sourced |= self.jobs[path].sourced
        return self.jobs[path]

    def documents(self, path: str, *, keep: bool = True) -> list[Value]:
        if (found := self._documents.get(path)) is None:
            found = [Value(path, node) for node in compose(self.tree.text(path), path)] or [Value(path, None)]
        if keep:
            self._documents[path] = found
        return found

    def findings(self) -> list[AuditFinding]:
        return [found for audited in self.jobs.values() for found in audited.findings]
