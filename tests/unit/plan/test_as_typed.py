"""What people type in a recipe, or after --set, is taken as meant or refused with its line."""

import pytest


def recipe(benchmark, above=""):
    """The benchmark's keys start on line 4."""
    indented = "".join(f"  {line}\n" for line in benchmark.split("\n"))
    return f"target: cpu\nvars: {{n: 2, sizes: [1, 2]}}\nbenchmark:\n{indented}{above}"


X_Y = ["x", "--a", "1", "--y", "2"]
MEANT = {
    "a backslash under >": ("command: >\n  x --a 1 \\\n  --y 2", X_Y),
    "and spaces after it": ("command: >-\n  x --a 1 \\  \n  --y 2\n", X_Y),
    "and none before it": ("command: >\n  x --a 1\\\n  --y 2", X_Y),
    "in plain text": ("command: x --a 1 \\\n  --y ${{ n }}", X_Y),
    "in quotes": ("command: 'x --a 1 \\\n  --y 2'", X_Y),
    "behind an anchor": ("command: &c >\n  x \\\n    --a 1 \\\n  --y 2 \\", X_Y),
    "a comment under |": ("command: |\n  x --a 1\n  # --b ${{ gone }} isn't used\n  --y ${{ n }}", X_Y),
    "between backslashes": ("command: |\n  x --a 1 \\\n    #--b 3 \\\n    --y 2", X_Y),
    "a comment under >": ("command: >\n  x --a 1\n  # --b 3\n  --y 2", X_Y),
    "at a line's end": ("command: >\n  x --a 1  # why\n  --y 2 # and why", X_Y),
    "after a backslash": ("command: |\n  x --a 1 \\  # why\n  --y 2", X_Y),
    "a value on its own line": ("command: |\n  x\n  --a\n  1\n  --y 2", X_Y),
    "a folded script": ("command:\n- sh\n- -c\n- >-\n  x --a 1 \\\n  --y 2", ["sh", "-c", "x --a 1  --y 2"]),
    "a folded quotation": ("command: >\n  sh -c 'x\n  --y \"# 2\"'", ["sh", "-c", 'x --y "# 2"']),
    "signs in words": (
        r"command: x a#b '#c' a\ b v>=1 a;b u?a=1&b",
        ["x", "a#b", "#c", "a b", "v>=1", "a;b", "u?a=1&b"],
    ),
    "commas in a block": ("command: x\nflags:\n  sizes: 1,2,4", ["x", "--sizes", "1,2,4"]),
    "commas in quotes": ("command: [x, '1,2', -a,-b]\nflags: {s: '1,2'}", ["x", "1,2", "-a", "-b", "--s", "1,2"]),
    "a list with no spaces": ("command: [x,1,2]", ["x", "1", "2"]),
    "numbers in JSON": (
        "command: x\nflags: {j: {a: .5, b: 10_000, c: 007}}",
        ["x", "--j", '{"a":0.5,"b":10000,"c":"007"}'],
    ),
    "flags for a script": (
        """command: [sh, -c, 'x "$@"', sh]\nflags: {a: 1}""",
        ["sh", "-c", 'x "$@"', "sh", "--a", "1"],
    ),
    "a script's own -c": ("command: bash go.sh -c x\nflags: {a: 1}", ["bash", "go.sh", "-c", "x", "--a", "1"]),
    "a variable for a shell": ("command: [sh, -c, $A]\nenv: {A: x}", ["sh", "-c", "$A"]),
}


@pytest.mark.parametrize("case", MEANT)
def test_it_is_taken_as_meant(recipes, case):
    typed, argv = MEANT[case]
    assert recipes.argv(recipe(typed))["benchmark"] == argv


REFUSED = {
    "commas in flags": ("command: x\nflags: {sizes: 1,2,4}", "5: YAML reads '2' as a key"),
    "commas in env": ("command: x\nenv: {UCX_TLS: tcp,self}", "5: YAML reads 'self' as a key"),
    "commas in JSON": ("command: x\nflags:\n  j: {ops: a,b}", "6: YAML reads 'b' as a key"),
    "no space after a colon": ("command: x\nflags: {a:1}", "5: YAML reads 'a:1' as a key"),
    "commas in a command": ("command: [x, --sizes, 1,2,4]", "4: the comma in 1,2 starts another word"),
    "a switch with no value": ("command: x\nflags:\n  eager:\n  b: 1", "6: the flag 'eager' has no value"),
    "a value that is a comment": ("command: x\nflags:\n  colour: #fff", "6: the flag 'colour' has no value"),
    "an empty warm-up": ("command: x\nwarmup:", "5: `warmup` has no value"),
    "a word or a comment": ("command: |\n  x --channel #general", "4: '#general' may be a word or a comment"),
    "a comment in a folded script": ("command:\n- sh\n- -c\n- >\n  x # why\n  y", "7: .*would swallow the rest"),
    "two commands": ("command: |\n  python3 a.py --fast\n  python3 b.py", "4: .*starts with 'python3'"),
    "after a comment": ("command: |\n  cd /opt\n  # now run\n  ./go", "4: .*starts with './go'"),
    "a semicolon": ("command: x; y", "4: no shell .*'x;'"),
    "a redirection": ("command: x >out 2>/dev/null", "4: no shell .*'>out'"),
    "a substitution": ("command: x --host $(hostname)", "4: no shell .*hostname"),
    "an assignment": ("command: A=1 x", "4: no shell .*cannot set A"),
    "a variable of the recipe's": ("command: x --key $KEY\nsecrets: [KEY]", r"4: no shell .*\$KEY"),
    "a longer search path": ("command: x\nenv:\n  PATH: /opt/x:$PATH", r"6: no shell reads `env`, so \$PATH"),
    "JSON without quotes": ('command: x --j {"a":1}', "4: .*would lose its quotes"),
    "a pasted dash": ("command: x \u2013port 1", r"4: .*U\+2013"),
    "flags that a shell swallows": ("command: sh -c 'x'\nflags: {a: 1}", "5: these flags would not reach"),
    "after its options": ("command: bash -euo pipefail -c x\nflags: {a: 1}", "5: these flags would not reach"),
    "a share that nothing counts": ("command: x\nmax-failed: 0.1", "5: without `metrics`"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_or_it_is_refused_with_its_line(recipes, case):
    typed, message = REFUSED[case]
    recipes.refuses(recipe(typed), f"r.yaml:{message}")


@pytest.mark.parametrize(
    ("above", "message"),
    [
        ("sweep: {c: 1 2 4}", "5: the sweep's c is the one value '1 2 4'"),
        ("about: {hardware: h200}", "5: `hardware` is no label to give"),
        ("vllm:\n  router:\n  roles: {serve: {}}", "6: `router` has no value"),
    ],
)
def test_so_are_other_parts_of_a_recipe(recipes, above, message):
    recipes.refuses(recipe("command: x", above), f"r.yaml:{message}")


def test_set_keeps_a_variables_kind(recipes):
    text = recipe("command: x ${{ sizes }} ${{ n }} c${{ c }}", "sweep: {c: [1]}")
    plan = recipes.plan(text, variables=["sizes=4,8", "n=null", "c=[2, 3]"])
    assert [cell.benchmark.argv for _, cell in plan.cells()] == [["x", "4", "8", "c2"], ["x", "4", "8", "c3"]]
    for slip in ("c=2 3", "c=2,3,"):
        recipes.refuses(text, "is no list of values", variables=[slip])
