"""Functions that nothing calls, and files that several scripts source."""

import pytest

from imagebuilder.audit.auditor import audit_paths

U = "https://example.org/team/tool.git"


@pytest.mark.parametrize(
    "body",
    [
        'git clone "$1"',
        f'local ref="$1"\n git clone -b "origin/$ref" {U}',
        'curl -O "https://example.org/$1.tgz"',
        'pip install \\\n "tool-$1" \\\n "${@:2}"',
        'docker pull "team/app:$1"',
        'hf download "$1"',
        f'git clone {U}; cd tool; git checkout "v$1" || true',
    ],
)
def test_a_function_that_nothing_calls_is_not_judged_by_its_arguments(check, body):
    check({"lib.sh": f"get() {{\n {body}\n}}"})


@pytest.mark.parametrize("caller", ["a.sh", "z.sh"])
def test_a_library_is_followed_whether_it_is_audited_before_or_after_its_caller(check, caller):
    library = 'source lib.sh\nget() { curl -O "https://example.org/$1.tgz"; }  #! download-unchecked'
    check({"lib.sh": library, caller: "source lib.sh\nget tool"})


def test_it_is_judged_where_another_script_calls_it(check):
    library = 'get() { curl -O "https://example.org/$1.tgz"; }  #! download-unchecked'
    [found] = check({"lib.sh": library, "a.sh": "source lib.sh\nget tool"})
    assert "https://example.org/tool.tgz" in found.message


@pytest.mark.parametrize(
    ("rest", "may_run"),
    [
        ("vllm serve m", False),
        ("pip install b==1", False),
        ("pip install b==1\ntrap old EXIT", True),
        ('pip install b==1\n"$@"', True),
        ('pip install b==1\nstep=${1:-all}\n"$step"', True),
        ("export A=1", True),
    ],
)
def test_a_programs_dead_function_is_silent(check, rest, may_run):
    check({"a.sh": f"old() {{ pip install a; }}{'  #! pip-unpinned' * may_run}\n{rest}"})


LIBRARY = """
    pip install "a==$V"  #! install-at-start
    curl -O "https://example.org/a-$V.tgz"  #! download-unchecked
    docker pull "team/app:$V"  #! image-no-digest
    git -C /opt/engine checkout "$REF"
"""


def jobs(*versions):
    return {f"job{v}.sh": f'V={v}\nREF=<commit>\n. "$(dirname "$0")/lib.sh"\nvllm serve m' for v in versions}


def test_a_line_that_three_scripts_source_is_reported_once(check):
    install, *_ = check({"lib.sh": LIBRARY, **jobs(1, 2, 3)})
    assert install.message.endswith("a==1; from other scripts also a==2, a==3")


def test_what_a_caller_leaves_open_stays_unknown(check):
    check({"lib.sh": 'git -C /opt/engine checkout "$REF"  #! unknown', "open.sh": "source lib.sh", **jobs(1)})


def test_a_new_value_on_such_a_line_is_new_to_the_baseline(repository, tmp_path):
    repository({"lib.sh": LIBRARY, **jobs(1, 2)})
    baseline = tmp_path / "baseline.json"
    assert not audit_paths([tmp_path], baseline=baseline, update_baseline=True).findings
    repository(jobs(3))
    assert "a==3" in audit_paths([tmp_path], baseline=baseline).findings[0].message
