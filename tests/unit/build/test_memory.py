"""Eight jobs of vLLM's build once took a whole machine's memory."""

from pathlib import Path

import pytest

from imagebuilder.build.compile.resources import GIB, builds_at_once, job_count
from imagebuilder.build.failures.diagnosis import OutOfMemory, diagnose
from imagebuilder.model.project import Project
from tests.support.shipped import ROOT


@pytest.mark.parametrize(("cpus", "gib"), [(192, 16), (64, 32), (8, 8), (256, 2048)])
def test_all_builds_of_the_largest_target_fit_in_memory_together(cpus, gib):
    components = Project(ROOT).target("kimik3-mi300x").components.values()
    needs = [component.memory_per_job for component in components if component.kind != "wheel"]
    builds = builds_at_once(cpus, gib * GIB, needs)
    used = sorted(need * job_count(cpus, gib * GIB, need, builds) for need in needs)
    assert gib / 4 < sum(used[-builds:]) < gib


@pytest.mark.parametrize(
    "line",
    [
        'ERROR: failed to solve: process "/bin/sh -c pip wheel ." did not complete successfully: exit code: 137',
        "#9 812.4 c++: fatal error: Killed signal terminated program cc1plus",
        "#9 812.4 clang++: error: unable to execute command: Killed",
        "#9 812.4 nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "#9 812.4   process didn't exit successfully: `rustc --crate-name router` (signal: 9, SIGKILL: kill)",
    ],
)
def test_each_compilers_way_of_being_killed_names_memory_and_the_setting(line):
    error = diagnose("vllm", [line, "ERROR: failed to solve: exit code: 1"][: 1 + line.startswith("#")], Path("log"))
    assert isinstance(error, OutOfMemory)
    assert "--jobs" in error.hint and "memory-per-job" in error.hint
