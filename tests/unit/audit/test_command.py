"""Output, exit status, waivers, the baseline, and files as people save them."""

from pathlib import Path

import pytest
import yaml

from imagebuilder.audit.auditor import audit_paths
from imagebuilder.audit.rules import RULES
from imagebuilder.cli.main import main
from tests.support.cli import Outcome, imagebuilder

PROJECT = Path(__file__).parents[3]
TAG = "git clone -b v1.0 https://example.org/tool.git"


@pytest.fixture
def audit(monkeypatch, capsys):
    """The real entry point in this process, which saves a Python start for each of the many calls below."""

    def run(*arguments, expect=0):
        monkeypatch.setattr("sys.argv", ["imagebuilder", "audit", *map(str, arguments)])
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
            patch.setattr("signal.signal", lambda *_: None)
            main()
        outcome = Outcome(stopped.value.code, *capsys.readouterr())
        assert outcome.status == expect, outcome.text
        return outcome

    return run


def test_our_own_dockerfiles_and_recipes_are_clean():
    report = imagebuilder("audit", "dockerfiles", "recipes", "--json", "--fail-on", "unknown", cwd=PROJECT, expect=None)
    assert (report.status, report.json["findings"], report.json["unknown"]) == (0, [], [])
    shipped = [*PROJECT.glob("dockerfiles/**/*Dockerfile"), *PROJECT.glob("recipes/*.yaml")]
    assert report.json["files"] >= len(shipped) > 0


def test_the_manual_lists_every_rule_with_its_severity():
    manual = (PROJECT / "docs/audit.md").read_text()
    assert [name for name, rule in RULES.items() if f"| `{name}` | {rule.severity} |" not in manual] == []


def test_the_pre_commit_hook_runs(repository):
    (hook,) = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = hook["entry"].split()
    repository({"a.sh": "pip install a"})
    assert (program, hook["pass_filenames"]) == ("imagebuilder", False)
    assert "a.sh:1" in imagebuilder(*arguments, expect=1).stdout


def test_exit_status_follows_severity(audit, repository):
    repository({"clean.sh": "pip install a==1", "note.sh": TAG, "unknown.sh": "docker run $IMAGE"})
    assert audit("clean.sh").stdout == "no findings in 1 file\n"
    audit("note.sh", expect=1)
    audit("note.sh", "--fail-on", "warning")
    assert audit("unknown.sh").stdout.endswith("no findings in 1 file; 1 unknown\n")
    audit("unknown.sh", "--fail-on", "unknown", expect=1)


def test_nothing_is_run(audit, repository, tmp_path):
    repository(
        {
            "a.sh": 'V=$(touch ran)\ntouch ran\npip install "$(touch ran)" a==$V',
            "r.yaml": "model: !!python/name:os.system",
        }
    )
    audit()
    assert not (tmp_path / "ran").exists()


def test_a_long_report_leads_with_contradictions(audit, repository):
    files = {
        f"recipes/a{n}.yaml": f"model: {{container: 'team/app:{n}'}}\ndynamo: {{install: false}}" for n in range(100)
    }
    files["recipes/z.yaml"] = files["recipes/a0.yaml"] + "\nsetup_script: gone.sh"
    repository(files)
    lines = audit(expect=1).stdout.splitlines()
    assert lines[0].startswith("recipes/z.yaml:3: error[missing-setup-script]")
    assert "  … and 96 more in 96 files; --all lists them" in lines
    assert (len(lines) < 20, lines[-1]) == (True, "1 error, 101 warnings in 101 files")
    assert audit("--all", expect=1).stdout.count("image-no-digest") == 101


def test_github_annotations_are_escaped(audit, repository):
    repository({"a,b.sh": "wget 'https://example.org/a%20b\n::error::x'"})
    annotation, _ = audit("--format", "github", expect=1).stdout.splitlines()
    assert annotation.startswith("::warning file=a%2Cb.sh,line=1,title=download-unchecked::https://example.org/a%2520b")
    assert "%0AFix: " in annotation


def test_no_credential_is_shown_or_stored(audit, repository, tmp_path):
    repository({"a.sh": "git clone https://me:hunter22@example.org/a.git\nwget 'https://example.org/a?token=hunter22'"})
    shown = audit("--json", expect=1).stdout
    audit("--baseline", "known.json", "--update-baseline")
    assert "example.org" in shown
    assert "hunter22" not in shown + (tmp_path / "known.json").read_text()


def test_a_secret_that_is_set_between_two_audits_is_hidden_in_the_second(check, monkeypatch):
    files = {"a.sh": "curl -O https://example.org/Zq81LmPw04/a.tgz  #! download-unchecked"}
    assert "Zq81LmPw04" in check(files)[0].message
    monkeypatch.setenv("HF_TOKEN", "Zq81LmPw04")
    assert "Zq81LmPw04" not in check(files)[0].message


def test_waivers(check):
    check(
        {
            "a.sh": r"""
                pip install a  # audit: allow pip-unpinned -- only a linter
                pip install b  #! pip-unpinned
                # audit: allow git-tag, pip-unpinned -- two rules
                pip install c==1 \
                    d
                pip install e \
                    f  # audit: allow pip-unpinned -- at the end of the statement
                # audit: allow git-tag -- another rule
                pip install g  #! pip-unpinned
                pip install h  # audit: allow pip-unpinned  #! pip-unpinned bad-waiver
                # audit: allow pip-unpined -- a typo  #! bad-waiver
                REF=main
                git clone -b $REF https://example.org/a  # audit: allow git-branch -- where it is used
            """,
            "Dockerfile": r"""
                # audit: allow-file image-no-digest -- rebuilt nightly on purpose
                FROM ubuntu:24.04
                RUN pip install a \  #! pip-unpinned
                  # audit: allow pip-unpinned -- inside a continuation
                  && pip install b
            """,
        }
    )


def test_waived_findings_keep_their_reason(audit, repository):
    repository({"a.sh": f"{TAG}  # audit: allow git-tag -- signed releases"})
    assert [each["reason"] for each in audit("--json").json["waived"]] == ["signed releases"]


def test_a_baseline_lets_only_new_findings_fail(audit, repository, tmp_path):
    repository({"a.sh": "pip install a", "sub/b.sh": TAG})
    baseline = ["--baseline", tmp_path / "known.json"]
    audit(*baseline, "--update-baseline")
    repository({"a.sh": "# moved down\npip install a"})
    assert "2 in the baseline" in imagebuilder("audit", "..", *baseline, cwd=tmp_path / "sub").stdout

    repository({"a.sh": "pip install a\npip install a"})
    assert [each["line"] for each in audit(*baseline, "--json", expect=1).json["findings"]] == [2]

    repository({"a.sh": "pip install a==1"})
    assert "1 in the baseline but fixed" in audit("a.sh", *baseline).stdout
    audit("a.sh", *baseline, "--update-baseline")
    assert [each["file"] for each in yaml.safe_load((tmp_path / "known.json").read_text())["findings"]] == ["sub/b.sh"]


def test_another_file_is_never_overwritten_as_a_baseline(audit, repository, tmp_path):
    repository({"a.sh": "pip install a"})
    assert "not an audit baseline" in audit("--baseline", "a.sh", "--update-baseline", expect=2).stderr
    assert (tmp_path / "a.sh").read_text() == "pip install a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent is not a file or a folder"),
        (["notes.md"], "nothing to audit"),
        (["Dockerfile"], "Dockerfile:2: the heredoc END never ends"),
        (["recipe.yaml"], "recipe.yaml:2: not valid YAML"),
        (["deep.yaml"], "nest"),
        (["--baseline", "absent.json"], "there is no baseline"),
    ],
)
def test_bad_input(audit, repository, arguments, message):
    files = {"notes.md": "", "Dockerfile": "FROM scratch\nRUN <<END", "recipe.yaml": "model: a\nb: c: d"}
    repository({**files, "deep.yaml": "model: " + "[" * 100_000})
    assert message in audit(*arguments, expect=2).stderr


def test_one_bad_file_in_a_repository_is_unknown_and_the_rest_is_audited(check):
    check({"Dockerfile": "FROM scratch\nRUN <<END  #! unknown", "a.sh": "pip install a  #! pip-unpinned"})


def test_a_linked_file_is_read_and_a_linked_folder_is_not(repository, tmp_path):
    repository({"top/a.sh": "true", "elsewhere/b.sh": "true"})
    (tmp_path / "top/c.sh").symlink_to("../elsewhere/b.sh")
    (tmp_path / "top/folder.sh").symlink_to("../elsewhere")
    (tmp_path / "top/loop.sh").symlink_to("loop.sh")
    assert audit_paths([tmp_path / "top"]).files == {str(tmp_path / "top/a.sh"), str(tmp_path / "top/c.sh")}


def test_which_files_are_read(repository, tmp_path):
    loose = "#!/usr/bin/env bash\npip install a"
    read = ["bin/launch", "job.sbatch", "SETUP.SH", "dïr with space/a.sh"]
    passed_over = [
        "README.md",
        "node_modules/a.sh",
        "env/a.sh",
        "env/pyvenv.cfg",
        "old/x/a.sh",
        "Dockerfile.dockerignore",
    ]
    repository(dict.fromkeys(read + passed_over, loose))
    found = audit_paths([tmp_path], exclude=["old"]).findings
    assert sorted(each.place.path for each in found) == sorted(str(tmp_path / name) for name in read)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    files = {
        "Dockerfile": "# é\nFROM a/b:1\nRUN true && \\\n  pip install a\n",
        "a.sh": "# é\npip install \\\n  a\n",
        "r.yaml": "model:\n  container: a/b:1\ndynamo: {install: false}\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    found = sorted((Path(each.place.path).name, each.place.line) for each in audit_paths([tmp_path]).findings)
    assert found == [("Dockerfile", 2), ("Dockerfile", 4), ("a.sh", 3), ("r.yaml", 2)]
