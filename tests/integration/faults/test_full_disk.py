"""A full disk under the store, the project or the results. Each is a small tmpfs."""

import contextlib
import re
import shutil
import subprocess

import pytest

from imagebuilder.tools.git import repository
from tests.integration.faults.aftermath import assert_could_not_find_out, results_of
from tests.integration.faults.world import COMMANDS, cases

PAGE = 4096


class Disk:
    def __init__(self, folder):
        self.folder = folder

    @property
    def used(self):
        return shutil.disk_usage(self.folder).used

    @contextlib.contextmanager
    def with_room_for(self, size):
        """The disk shrinks, so that no file of ours has to fill it. tmpfs takes a size of 0 for no limit."""
        (self.folder / "ballast").write_bytes(b"x")
        self._resize(self.used + size // PAGE * PAGE)
        yield
        self._resize(2**26)

    def _resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.folder], check=True)

    def assert_blamed(self, outcome):
        assert_could_not_find_out(outcome, r"(?i)no space left|too little disk|disk is full|out of diskspace")
        assert re.search(re.escape(str(self.folder)), outcome.stderr.partition("error: ")[2]), outcome.text


@pytest.fixture
def small_disk(tmp_path):
    """Puts a folder, with what it holds, on a disk of its own."""
    with contextlib.ExitStack() as stack:

        def mount(folder):
            folder.mkdir(exist_ok=True)
            kept = shutil.copytree(folder, tmp_path / "kept")
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
            shutil.copytree(kept, folder, dirs_exist_ok=True)
            return Disk(folder)

        yield mount


@pytest.mark.parametrize("command", cases(COMMANDS))
def test_the_stores_disk_fills_at_any_point(world, small_disk, command):
    world.prepare(command)
    disk = small_disk(world.store)
    world(*world.prepare(command), expect=world.normal_status)
    needed = disk.used
    for share in (0, 0.05, 0.2, 0.5, 0.9):
        arguments = world.prepare(command)
        with disk.with_room_for(int(needed * share)):
            disk.assert_blamed(world(*arguments, expect=None))
            world.assert_whole()
        world.assert_recovers(arguments)


def test_prune_makes_room_on_a_disk_that_is_full(world, small_disk):
    arguments, disk = world.prepare("lock"), small_disk(world.store)
    world("lock")
    (world.store / "blobs").mkdir(exist_ok=True)
    (world.store / "blobs" / ("0" * 64)).write_bytes(bytes(2**24))
    with disk.with_room_for(0):
        disk.assert_blamed(world(*arguments, expect=None))
        world("prune", "--max-size", "0")
        world.assert_recovers(arguments)


@pytest.mark.parametrize("command", cases(["lock", "fetch", "build", "run"], quick=["lock"]))
def test_the_projects_disk_is_full(world, small_disk, command):
    """`verify` and `push` write nothing there."""
    arguments, disk = world.prepare(command), small_disk(world.root)
    if command in ("fetch", "build"):
        world.lock_path().unlink()
    before = {path: path.read_bytes() for path in world.root.glob("locks/*")}
    with disk.with_room_for(0):
        disk.assert_blamed(world(*arguments, expect=None))
        assert {path: path.read_bytes() for path in world.root.glob("locks/*")} == before
    world.assert_recovers(arguments)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "writing", ["cat /bin/* /bin/* /bin/*", "cat /bin/* /bin/* /bin/* > /results/big"], ids=["log", "output"]
)
def test_the_results_disk_fills_while_a_benchmark_writes(world, small_disk, writing):
    arguments, disk = world.prepare("run"), small_disk(world.root / "results")
    world.set_steps(benchmark=f"cat /opt/data; {writing}")
    with disk.with_room_for(2**17):
        disk.assert_blamed(world(*arguments, expect=None))
        (result,) = results_of(world)
        assert "passed" not in [result.status, *(cell.status for cell in result.cells)]
    world.set_steps()
    world.assert_recovers([*arguments, "--resume"])


def test_a_patch_that_finds_no_room_is_not_said_not_to_apply(tmp_path, small_disk):
    disk = small_disk(tmp_path / "source")
    with disk.with_room_for(0), pytest.raises(OSError, match="No space left"):
        repository.apply_patch(
            disk.folder, b"--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+line\n", "a patch", checked_out=False
        )
