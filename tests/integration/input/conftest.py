import re
import shutil
from pathlib import Path

import pytest

from tests.support.engine import run_program
from tests.support.images import file, folder


@pytest.fixture
def shell_base(tiny_base):
    """A tiny base with this machine's shell, which builds, pushes and runs far sooner than a distribution."""
    files = {"/tmp": folder(0o1777), "/etc/passwd": "root:x:0:0::/:/bin/sh\n", "/etc/group": "root:x:0:\n"}
    for name in ("sh", "cat", "sleep"):
        program = shutil.which(name)
        libraries = re.findall(r"(/\S+) \(0x", run_program(["ldd", program]).stdout)
        files |= {f"/bin/{name}": file(Path(program), 0o755)} | {path: file(Path(path), 0o755) for path in libraries}
    return tiny_base(files=files)
