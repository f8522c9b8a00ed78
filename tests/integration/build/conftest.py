import shutil

import pytest

from tests.support.engine import derive_image, docker
from tests.support.programs import DEV_HOME
from tests.support.projects import Scratch

# The compile cache replays what a compiler printed, so these write straight to the step's own output.
TELLTALES = {
    "as": '#!/bin/sh\nfor word; do [ ! -f "$word" ] || case $word in *.s) grep -m1 "\\.file" "$word";; esac; done'
    ' | sed "s/.*\\"\\(.*\\)\\"/really compiled \\1/" > /proc/1/fd/1\nexec /usr/bin/as "$@"\n',
    "rustc": '#!/bin/sh\n[ "$1" != --crate-name ] || echo "really compiled $2" > /proc/1/fd/1\nexec /usr/bin/rustc "$@"\n',
    "lld": '#!/bin/sh\necho "really compiled for a GPU" > /proc/1/fd/1\nshift 2\nexec /opt/rocm/llvm/bin/ld.lld "$@"\n',
}


@pytest.fixture(scope="session")
def toolchain_base(engine, tmp_path_factory):
    """A base with gcc, clang, CMake, ninja and cargo and no ccache, and a store that has read it."""
    lines = [
        "RUN rm -r /usr/bin/ccache /usr/lib/ccache /opt/rocm/llvm/bin/lld && ln -s objcopy /usr/bin/llvm-objcopy",
        "COPY --chmod=755 as rustc /usr/local/bin/",
        "COPY --chmod=755 lld /opt/rocm/llvm/bin/",
    ]
    image = derive_image((DEV_HOME / "tools/rehearsal/image").read_text().strip(), lines, files=TELLTALES)
    scratch = Scratch(tmp_path_factory.mktemp("warm"), base=image)
    scratch.target()
    scratch("lock")
    scratch.close()
    yield scratch
    docker("rmi", image, check=False)


@pytest.fixture
def compiling(tmp_path, unique_name, toolchain_base):
    """A project on that base."""
    scratch = Scratch(tmp_path, unique_name("app"), toolchain_base.base)
    shutil.copytree(toolchain_base.store, scratch.store)
    yield scratch
    scratch.close()
