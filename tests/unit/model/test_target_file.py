import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from imagebuilder.common.errors import BadInput
from imagebuilder.model.target import target_checksum
from imagebuilder.model.target_file import load_target
from tests.support.cli import imagebuilder
from tests.support.packages import write_files

HEAD = 'hardware = "mi300x"\nbase = "rocm/vllm:1"\n'
CLEAN = (
    HEAD
    + f'apt = ["libnuma1"]\n[components.lmcache]\nwheel = "lmcache==1"\n[components.mori]\ngit = "../mori"\nref = "{"ab" * 20}"\n'
)


@pytest.fixture
def load(tmp_path):
    def load(text, **others):
        write_files(tmp_path, {"t.toml": text, **{f"{name}.toml": content for name, content in others.items()}})
        return load_target(tmp_path / "t.toml")

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", " \t\n").replace('1"', '1 "'),
        CLEAN.replace("mi300x", "MI300X")
        .replace("lmcache", "LMCache")
        .replace("ab", "AB")
        .replace("libnuma", "LibNuma"),
    ],
)
def test_a_target_as_people_save_it_is_the_same_target(load, saved):
    assert target_checksum(load(saved)) == target_checksum(load(CLEAN))


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("pakages = []", 3, "did you mean 'packages'"),
        ('[components.a]\nwheel = "a"\n[components.b]\nwheel = "b"\nfind_links = "x"', 7, "did you mean 'find-links'"),
        ('[components.a]\ngit = "x"\nref = 1e3', 5, "in quotes"),
        ('[components.a]\ngit = "x"\nref = 1234567', 5, "in quotes"),
        ("[env]\nA = 3.10", 4, "in quotes"),
        ('[components.a]\ngit = "x"\nwheel = "a"', 3, "exactly one of"),
        ('[components.a]\nwheel = "a"\nref = "main"', 5, "does not apply"),
        ('[components.a]\ngit = "--upload-pack=x"', 4, "not a URL or a path"),
        ('[components.a]\ngit = "ext::sh -c x"', 4, "not a URL or a path"),
        ('[components.a]\ngit = "x"\nref = "--force"', 5, "not a branch"),
        ('[components.a]\ngit = "x"\ncommit = "abc123"', 5, "40 hex digits"),
        ('[components.a]\ngit = "x"\nsubdir = "../up"', 3, "not a path inside"),
        ('[components.a]\ngit = "x"\nneeds = ["a"]', 5, "in a circle"),
        ('[components.a]\nwheel = "a"\nimports = ["a; b"]', 5, "not the name of a module"),
        ('[components."a/../b"]\nwheel = "a"', 3, "cannot name a component"),
        ('[components.A]\nwheel = "a"\n[components.a]\nwheel = "a"', 3, "given twice"),
        ('[components.manifest]\nwheel = "a"', 3, "cannot name a component"),
        ('[components.a]\nfrom-base = true\ndistribution = false\npatches = ["p"]', 3, "would go unchecked"),
        ('apt = ["-oDir=/"]', 3, "not the name of a system package"),
        ('packages = ["--index-url=x"]', 3, "not a Python requirement"),
        ('[env]\nHF_TOKEN = "hf_abcdefghijkl"', 4, "holds a credential"),
        ('[env]\nINDEX = "https://me:pw@host/simple"', 4, "holds a credential"),
        ("[dependencies.x]\nomit = true", 3, "reason"),
        ("<<<<<<< HEAD\napt = []\n=======\n>>>>>>> theirs", 3, "merge-conflict marker"),
        ('hardware = "cpu"', 3, "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, body, line, message):
    with pytest.raises(BadInput) as caught:
        load(HEAD + body + "\n")
    assert f"t.toml:{line}:" in caught.value.message
    assert message in f"{caught.value.message} {caught.value.hint}"
    assert "hf_abcdefghijkl" not in caught.value.message


def test_extends_merges_tables_adds_lists_and_forgets_a_commit_whose_ref_moved(load):
    shared = (
        HEAD
        + f'apt = ["aa"]\n[env]\nA = "1"\n[components.x]\ngit = "x"\nref = "v1"\ncommit = "{"a" * 40}"\nimports = ["x"]\n[components.y]\ngit = "y"\nref = "v1"'
    )
    target = load(
        'extends = "_shared"\nhardware = "mi355x"\napt = ["bb"]\n[env]\nB = "2"\n[components.x]\nref = "v2"\n[components.y]\nwheel = "y"',
        _shared=shared,
    )
    assert (target.hardware, target.apt, target.env) == ("mi355x", ["aa", "bb"], {"A": "1", "B": "2"})
    x, y = target.components.values()
    assert (x.ref, x.commit, x.imports, y.kind) == ("v2", None, ["x"], "wheel")


def test_a_mistake_in_an_extended_file_names_that_file(load):
    with pytest.raises(BadInput, match=r"_shared.toml:3: unknown key 'atp'"):
        load('extends = "_shared.toml"', _shared=HEAD + "atp = []")


def test_extends_has_limits(load):
    with pytest.raises(BadInput, match="circle"):
        load('extends = "a"', a='extends = "t"')
    with pytest.raises(BadInput, match="limit of 16"):
        load('extends = "f0"', f30="", **{f"f{n}": f'extends = ["f{n + 1}", "f{n + 1}"]' for n in range(30)})
    with pytest.raises(BadInput, match="larger than the limit"):
        load("#" * (4 * 2**20 + 1))


@given(
    st.text(alphabet='abc[]{}=".,#\n 1-', max_size=40),
    st.sampled_from(["", "components", "env", "waivers", "extends", "nightly"]),
)
def test_any_text_gives_a_target_or_a_clear_error(tmp_path_factory, text, key):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_text(f"{HEAD}{key}{text}")
    try:
        assert load_target(path).hardware == "mi300x"
    except BadInput as error:
        assert "fuzzed.toml" in error.message


def test_commands_find_the_project_from_below_it_or_by_option(tmp_path):
    write_files(tmp_path / "mon projet é", {"locks/t.toml": HEAD, "deep/er/file": ""})
    assert (
        "there is no locks/t.lock"
        in imagebuilder("lock", "--check", cwd=tmp_path / "mon projet é/deep/er", expect=1).stdout
    )
    assert (
        "did you mean 't'" in imagebuilder("-C", "mon projet é", "lock", "--check", "tt", cwd=tmp_path, expect=2).stderr
    )
    assert "imagebuilder init" in imagebuilder("lock", "--check", cwd=tmp_path, expect=2).stderr


@given(
    st.from_regex(r"[a-z0-9]{1,3}([._-][a-z0-9]{1,2})?", fullmatch=True),
    st.from_regex(r"((==|>=|<)[0-9]{1,2}(\.[0-9]{1,2}){0,3}(rc[0-9]{1,2})?(\.post[0-9]{1,2})?)?", fullmatch=True),
)
def test_a_plain_requirement_reads_as_the_full_parser_has_it(tmp_path_factory, name, versions):
    """The lock's checksum covers this text, so a difference would make every stored lock stale."""
    path = tmp_path_factory.mktemp("plain") / "t.toml"
    path.write_text(f'{HEAD}packages = ["{name}{versions}", "{name} {versions} "]')
    parsed = Requirement(name + versions)
    assert set(load_target(path).packages) == {f"{name.replace('_', '-').replace('.', '-')}{parsed.specifier}"}
