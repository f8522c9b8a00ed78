import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.common.errors import BadInput
from imagebuilder.model.site import find_site
from imagebuilder.plan import recipe_contents
from imagebuilder.plan.recipe.files import load_recipe, recipe_names
from tests.unit.plan.planning import BENCHMARK, ROOT, Recipes, bound

TYPED = ["3.10", "1e3", "007", "on", "No", "0x1F", "1_000", "12:30", "2026-01-02", "1" * 40, ".5", "+1", "True", "1.0"]


def test_scalars_keep_their_text(recipes):
    env = "".join(f"  V{at}: {text}\n" for at, text in enumerate(TYPED))
    plan = recipes.plan(f"target: cpu\nenv:\n{env}benchmark:\n  command: [{', '.join(TYPED)}]\n")
    process = plan.deployments[0].cells[0].benchmark
    assert process.argv == TYPED
    assert [process.env[f"V{at}"].value for at in range(len(TYPED))] == TYPED


def test_any_text_arrives_as_typed(tmp_path):
    recipes = Recipes(tmp_path)

    @given(st.text(st.sampled_from("${}\\\"' \n\t#:%*é😀a0<>;"), max_size=12))
    def check(text):
        typed = json.dumps(text.replace("${{", "$${{"), ensure_ascii=False)
        flags = '{v: "${{ v }}", j: {k: "${{ v }}"}}'
        recipe = f"target: cpu\nvars: {{v: {typed}}}\nbenchmark: {{command: [x, {typed}], flags: {flags}}}"
        argv = recipes.argv(recipe)["benchmark"]
        assert [argv[1], argv[3], json.loads(argv[5])["k"]] == [text] * 3

    check()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same(recipes, encoding):
    text = "target: cpu\nbenchmark:\n  command:\n  - sh\n  - |\n    echo é\n    echo b\n"
    assert recipes.plan(text.replace("\n", "\r\n").encode(encoding)) == recipes.plan(text)


BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
MERGE_BOMB = "x-0: &a0 {a: b}\n" + "".join(f"x-{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 39))
REFUSED = {
    "duplicate": (
        "target: cpu\nenv:\n  A: 1\n  A: 2\n",
        "r.yaml:4: the key 'A' is given twice, first at recipes/r.yaml:3",
    ),
    "conflict": ("target: cpu\n<<<<<<< HEAD\na: 1\n=======\na: 2\n>>>>>>> x\n", "r.yaml:2: a merge-conflict marker"),
    "bomb": (BOMB, "past the limit"),
    "merge bomb": (MERGE_BOMB, "the limit"),
    "long aliases": (f"x-a: &a {'a' * 100_000}\nx-b: [{'*a, ' * 200}]\n", "r.yaml:2: with its aliases"),
    "deep": ("a: " + "[" * 100_000, "r.yaml:1: .*(nested deeper|nesting depth)"),
    "own alias": ("a: &a [*a]\n", "r.yaml:1: no finished anchor &a"),
    "tab": ("target: cpu\nenv:\n\tA: 1\n", "r.yaml:3: not valid YAML.*spaces, not tabs"),
    "control": ("target: cpu\nenv: \x01\n", "r.yaml:2: not valid YAML"),
    "nul": ('target: cpu\nenv: {A: "\\0"}\n', "r.yaml:2: the text holds a character"),
    "tag": ("target: !!python/name:os.system x\n", "r.yaml:1: the YAML tag"),
    "two documents": ("target: cpu\n---\nenv: {}\n", "r.yaml:3: a second YAML document"),
    "list": ("- a\n", "r.yaml:1: expected `key: value`"),
    "empty": ("# nothing\n", "r.yaml:1: .*missing required field `target`"),
    "no benchmark": ("target: cpu\n", "missing required field `benchmark`"),
    "unknown key": ("target: cpu\nbenchmark:\n  command: a\n  timeuot: 1\n", "r.yaml:4: unknown key.*mean 'timeout'"),
    "in an arm": (f"target: cpu\n{BENCHMARK}arms:\n  a:\n    evn: {{}}\n", "r.yaml:5: unknown key 'evn'"),
    "bare JSON": (
        f'target: cpu\n{BENCHMARK}env:\n  A: {{"a": 1}}\n',
        "r.yaml:4: expected text, found a mapping.*quotes",
    ),
    "no value": (f"target: cpu\n{BENCHMARK}env:\n  A:\n", "r.yaml:4: expected text, found nothing"),
    "bare expression": (
        "target: cpu\nbenchmark:\n  command: [a, ${{ b }}]\n",
        "r.yaml:3: not valid YAML.*needs quotes",
    ),
    "other name": (f"name: s\ntarget: cpu\n{BENCHMARK}", "r.yaml:1: `name` is 's', and the file is named 'r'"),
    "circle": ("extends: r\n", "r.yaml:1: `extends` goes in a circle: r.yaml → r.yaml"),
    "no parent": ("extends: _base\n", "r.yaml:1: there is no '_base'"),
    "arm's name": (f"target: cpu\n{BENCHMARK}arms: {{../a: {{}}}}\n", "r.yaml:3: '../a' cannot name an arm"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_its_line(recipes, case):
    text, expected = REFUSED[case]
    recipes.refuses(text, expected)


def test_a_refusal_is_status_2(recipes):
    recipes.write("recipes/r.yaml", REFUSED["unknown key"][0])
    assert "recipes/r.yaml:4" in recipes.dry_run(expect=2).stderr


def test_extends_merges_and_errors_name_the_file_that_holds_the_value(recipes):
    recipes.write("recipes/shared/one.yaml", "target: cpu\nenv: {A: 1, B: 1, C: 1}\nbenchmark: {command: [a, b]}\n")
    recipes.write("recipes/_two.yml", "name: _two\nextends: shared/one\nenv: {B: 2}\n")
    plan = recipes.plan("name: r\nextends: [_two]\nenv: {C: null}\nbenchmark: {command: [c]}\n")
    process = plan.deployments[0].cells[0].benchmark
    assert process.argv == ["c"]
    assert {name: (v.value, v.where) for name, v in process.env.items() if v.origin == "recipe"} == {
        "A": ("1", "recipes/shared/one.yaml:2"),
        "B": ("2", "recipes/_two.yml:3"),
    }
    assert recipe_names(recipes.project) == ["r"]
    recipes.write("recipes/_two.yml", "extends: shared/one\n\nservers: sahred\n")
    recipes.refuses(None, "_two.yml:3: servers")


def test_anchors_merge_with_the_first_and_then_the_own_key_winning(recipes):
    text = (
        "target: cpu\nx-a: &a {a: 1, b: 1}\nx-b: &b {b: 2, c: 2}\nbenchmark: {command: x, flags: {<<: [*a, *b], a: 3}}"
    )
    assert recipes.argv(text)["benchmark"] == ["x", "--a", "3", "--b", "1", "--c", "2"]


def test_a_recipe_is_found_by_name_or_path(recipes):
    path = recipes.write("recipes/Mine.yml", f"target: cpu\n{BENCHMARK}")
    for typed in ("mine", "recipes/Mine.yml", "Mine.yml", str(path)):
        assert load_recipe(recipes.project, typed).name == "Mine"
    recipes.write("recipes/mine.yaml", "")
    with pytest.raises(BadInput, match="are both the recipe"):
        load_recipe(recipes.project, "mine")


def test_contents_list_every_file_and_target(recipes):
    recipes.write("recipes/_base.yaml", "scripts: {a: tools/a.py, n: 'shipped:needle'}\n")
    recipes.write("tools/a.py", "")
    recipes.write(
        "recipes/r.yaml",
        """
        extends: _base
        target: one
        benchmark: {command: a, target: two}
        arms: {a: {}, b: {target: "${{ t }}", sweep: {t: [three, four]}}}
        """,
    )
    contents = recipe_contents(recipes.project, "r")
    assert [file.name for file in contents.files] == ["r.yaml", "_base.yaml", "a.py"]
    assert contents.targets == ["one", "two", "three", "four"]


def test_the_nearest_site_file_counts(recipes, private_home, monkeypatch):
    assert find_site(recipes.project).slurm is None
    (private_home / "site.yaml").write_text("registry: user\n")
    assert find_site(recipes.project).registry == "user"
    recipes.write("site.yaml", "registry: project\n")
    assert find_site(recipes.project).registry == "project"
    monkeypatch.setenv("IMAGEBUILDER_SITE", str(recipes.write("b.yaml", "registry: variable\n")))
    assert find_site(recipes.project).registry == "variable"
    named = recipes.write("sites/c.yaml", "slurm:\nsquashfs: images\nprivileged: no\nenv: {A: 3.10}\n")
    site = find_site(recipes.project, named)
    assert site.slurm is not None
    assert (site.squashfs, site.privileged, site.env) == (str(named.parent / "images"), False, {"A": "3.10"})


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("slurm: {partiton: a}\n", "site.yaml:1: unknown key 'partiton'.*mean 'partition'"),
        ("#\nruntime: enroot\n", "site.yaml:2: enroot is started through Slurm"),
        ("slurm:\n  sbatch-options: [qos=high]\n", "site.yaml:2: 'qos=high' is not one option"),
        ("gpus-per-node: eight\n", "site.yaml:1: gpus-per-node"),
        ("#\nenv: {HF_TOKEN: hf_0123456789}\n", "site.yaml:2: HF_TOKEN looks like a credential"),
        ("#\nmounts: [{source: /a, destination: b}]\n", "site.yaml:2: 'b' is not an absolute path"),
    ],
)
def test_a_bad_site_file_is_refused(recipes, site, expected):
    recipes.write("site.yaml", site)
    recipes.refuses(f"target: cpu\n{BENCHMARK}", expected)


def test_the_examples_in_the_manual_plan(recipes):
    pages = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("recipes.md", "clusters.md"))
    blocks = [block.partition("```")[0] for block in pages.split("```yaml\n")[1:]]
    for target, like in {"demo-cpu": "cpu", "vllm-h100": "gpu", "sglang-h100": "gpu"}.items():
        recipes.write(f"locks/{target}.toml", (recipes.root / f"locks/{like}.toml").read_text())
    recipes.write("bench/client.py", "")
    whole = [block for block in blocks if block.startswith("target:")]
    assert len(whole) >= 3
    for block in whole:
        assert bound(recipes.plan(block).deployments[0])["benchmark"]
    (site,) = (block for block in blocks if block.startswith("slurm:"))
    assert find_site(recipes.project, recipes.write("site.yaml", site)).runtime == "enroot"
