"""Fixtures mark what must be found with `#! RULE…` at the end of the line. Anything unmarked must not be found."""

import re
import textwrap

import pytest

from imagebuilder.audit.auditor import audit_paths

# Made-up values of the right shape.
STAND_INS = {"<commit>": "ab12" * 10, "<digest>": "sha256:" + "cd34" * 16, "<sum>": "ef56" * 16}
MARK = re.compile(r" +#! (.+)$")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Writes files into a fresh repository, and returns the marked findings as (file, line, rule)."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)

    def write(files):
        expected = []
        for name, text in files.items():
            for stand_in, value in STAND_INS.items():
                text = text.replace(stand_in, value)
            lines = textwrap.dedent(text).lstrip("\n").split("\n")
            for number, line in enumerate(lines, 1):
                expected += [(name, number, rule) for mark in MARK.findall(line) for rule in mark.split()]
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("\n".join(MARK.sub("", line) for line in lines))
        return sorted(expected)

    return write


@pytest.fixture
def check(repository, tmp_path):
    """Asserts that the audit finds exactly what is marked, and returns the findings."""

    def run(files, *paths):
        expected = repository(files)
        findings = audit_paths([tmp_path / path for path in paths or ["."]]).findings
        found = [(each.place.path.removeprefix(f"{tmp_path}/"), each.place.line, each.rule) for each in findings]
        assert sorted(found) == expected, "\n".join(each.message for each in findings)
        return findings

    return run
