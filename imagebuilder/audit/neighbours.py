"""The scripts and documents that a config points at, each looked into once."""

from __future__ import annotations

from imagebuilder.audit.findings import AuditFinding, Place
from imagebuilder.audit.nodes import Value, compose
from imagebuilder.audit.scripts import Audited, audit_script
from imagebuilder.audit.tree import Tree


class Neighbours:
    """Remembers the job scripts and YAML documents that configs have pointed at."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.jobs: dict[str, Audited] = {}
        self.sourced: set[Place] = set()
        """Commands that some script has run through `source`."""
        self._documents: dict[str, list[Value]] = {}

    def job(self, path: str) -> Audited:
        """Audit a script as one that runs when a job starts."""
        if path not in self.jobs:
            self.jobs[path] = audit_script(self.tree, path, at_start=True)
            self.sourced |= self.jobs[path].sourced
        return self.jobs[path]

    def documents(self, path: str, *, keep: bool = True) -> list[Value]:
        """Return a YAML file's documents, at least one. With `keep` they are cached."""
        found = self._documents.get(path)
        if found is None:
            nodes = compose(self.tree.text(path), path)
            found = [Value(path, node) for node in nodes] or [Value(path, None)]
        if keep:
            self._documents[path] = found
        return found

    def findings(self) -> list[AuditFinding]:
        """Return the findings of all job scripts."""
        return [found for audited in self.jobs.values() for found in audited.findings]
