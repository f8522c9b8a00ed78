import re

from imagebuilder.build.compile.dockerfile import Frame


def test_a_step_gets_only_a_cache_mount_since_others_have_buildkit_hash_the_whole_base():
    frame = Frame("tool", "FROM base\nRUN make\n", ["FROM debian AS base"], ["/bin/sh", "-c"])
    assert re.findall(r"--mount=type=(\w+)", frame.whole()) == ["cache"]
