"""Processes end at any moment while the watcher reads them."""

import errno
import os
from subprocess import PIPE, Popen

import pytest

from imagebuilder.run.observe import watcher
from imagebuilder.run.observe.quick_programs import Namesakes, QuickPrograms


@pytest.fixture
def child():
    with Popen(["cat"], stdin=PIPE) as process:
        yield process


def end(child):
    """Leave a zombie, whose files in /proc fail as those of an ending process do."""
    child.stdin.close()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


def look_at(child, folder):
    container = watcher._Container(folder, QuickPrograms(Namesakes(set(), set(), {}, []), 0))
    (folder / watcher.UNSEEN).touch()
    watcher._look_at(f"/proc/{child.pid}", container, 0)
    return container


def test_a_process_that_ends_before_its_mounts_are_read_leaves_no_gap(child, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_has_entered", lambda process: end(child) or True)
    assert look_at(child, tmp_path).gaps == set()


def test_a_live_process_that_cannot_be_read_leaves_a_gap(child, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "broken")

    monkeypatch.setattr(watcher, "Reporter", fail)
    assert look_at(child, tmp_path).gaps == {"a process could not be read: OSError(5, 'broken')"}


def test_the_command_still_waits_if_a_process_ends_before_the_scratch_folders_are_held(child, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "Reporter", lambda *arguments: end(child) or "a reporter")
    assert look_at(child, tmp_path).reporter is None
    assert (tmp_path / watcher.UNSEEN).exists()
