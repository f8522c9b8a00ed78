import math
import subprocess
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.nightly.bisect.failure import first_bad
from tests.support.git import Repo
from tests.support.packages import write_files

ROOT = Path(__file__).parents[3]


@given(st.integers(1, 200), st.data())
def test_the_search_finds_the_first_bad_position_or_the_skipped_run_that_hides_it(count, data):
    edge = data.draw(st.integers(0, count - 1))
    skipped = data.draw(st.sets(st.integers(0, count - 1), max_size=12)) - {count - 1}
    asked = []

    def ask(position):
        asked.append(position)
        return "skip" if position in skipped else "bad" if position >= edge else "good"

    span = first_bad(count, ask)
    assert edge in span and set(span[:-1]) <= skipped and len(set(asked)) == len(asked)
    assert skipped or len(asked) <= math.ceil(math.log2(count))


def test_moved_locks_become_one_pull_request(tmp_path, monkeypatch):
    origin = Repo(tmp_path / "origin", {"locks/moved.lock": "old", "locks/same.lock": "old"})
    origin.git("clone", "--quiet", ".", tmp_path / "clone")
    nights = {f"nightly-{name}/promoted.lock": text for name, text in (("moved", "new"), ("same", "old"))}
    write_files(tmp_path / "nights", nights | {"nightly-moved/report.md": "why", "nightly-same/report.md": "quiet"})
    write_files(tmp_path / "nights", {"nightly-moved/promoted.anchor.lock": "old"})
    write_files(
        tmp_path / "bin", {"gh": f'#!/bin/sh\n[ "$2" = list ] || {{ echo "$2"; cat "$8"; }} > {tmp_path}/asked'}
    )
    (tmp_path / "bin/gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    subprocess.run([ROOT / ".github/propose-locks", tmp_path / "nights"], cwd=tmp_path / "clone", check=True)
    assert origin.git("diff", "--name-only", "main", "nightly-locks") == "locks/moved.anchor.lock\nlocks/moved.lock"
    assert (tmp_path / "asked").read_text() == "create\nwhy"
