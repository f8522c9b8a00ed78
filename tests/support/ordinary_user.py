"""Running commands as `nobody`, with no capability, from tests that run as root."""

import shlex
import shutil
import stat
import sys
import tempfile
from pathlib import Path

from tests.support.engine import run_program
from tests.support.programs import DEV_HOME, SCRIPTS

UID = GID = 65534
_NEEDED = (SCRIPTS.parent, Path(sys.prefix), Path(sys.base_prefix), DEV_HOME / "tools")


class OrdinaryUser:
    """`prefix` starts a command as the user, and `root_prefix` a daemon that will start the user's programs.

    The checkout, Python and the tools may lie in a folder that is closed to others, such as /root. Each command gets
    mounts of its own, in which an open folder with just those things covers the closed one.
    """

    def __init__(self):
        # Not under pytest's folders, which are closed too.
        self.folder = Path(tempfile.mkdtemp(prefix="user-"))
        self.folder.chmod(0o755)
        script = self.folder / "open-folders"
        script.write_text("\n".join([*map(shlex.join, self._mounts()), 'exec "$@"\n']))
        self.root_prefix = ("unshare", "--mount", "sh", "-e", str(script))
        self.prefix = (*self.root_prefix, "setpriv", f"--reuid={UID}", f"--regid={GID}", "--clear-groups")

    def _mounts(self):
        covers = {}
        for needed in sorted({path.resolve() for path in _NEEDED}):
            closed = [folder for folder in needed.parents if not folder.stat().st_mode & stat.S_IXOTH]
            if closed:
                cover = covers.setdefault(closed[-1], self.folder / f"cover-{len(covers)}")
                point = cover / needed.relative_to(closed[-1])
                point.mkdir(parents=True, exist_ok=True)
                yield ["mount", "--bind", str(needed), str(point)]
        for closed, cover in covers.items():
            yield ["mount", "--rbind", str(cover), str(closed)]
        # Machines differ in whether users may use FUSE. This one may not, so it cannot mount a squashfs.
        no_fuse = self.folder / "no-fuse"
        no_fuse.touch(mode=0)
        yield ["mount", "--bind", str(no_fuse), "/dev/fuse"]

    def new_folder(self):
        """Return an empty folder that the user can reach. `give` makes it the user's."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(0o755)
        return folder

    def give(self, folder):
        run_program(["chown", "-R", f"{UID}:{GID}", folder])

    def remove(self):
        shutil.rmtree(self.folder)
