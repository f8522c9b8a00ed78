"""What `report` and `--resume` make of runs that really ran."""

from tests.support.bench import server, url

CLIENT = "import os, sys\nopen('/model/config.json').read(), open('/data/prompts').read()\nsys.exit(sys.argv[1] == '9')"


def prepare(bench, cells):
    files = {"weights/config.json": "{}", "weights/model.bin": "one", "data/prompts": "a", "data/unread": "a"}
    for name, text in {**files, "client.py": CLIENT}.items():
        (bench.root / name).parent.mkdir(exist_ok=True)
        (bench.root / name).write_text(text)
    bench.site(models={"acme/toy": "weights"})
    recipe(bench, cells)


def recipe(bench, cells, **more):
    bench.recipe(
        model={"name": "acme/toy"},
        sweep={"n": cells},
        scripts={"client": "client.py"},
        mounts=[{"source": "data", "destination": "/data"}],
        benchmark={"command": ["python3", "${{ scripts.client }}", "${{ n }}", "${{ model.path }}"]},
        **more,
    )


def comparison(bench):
    return bench("report", "--last", "2", "--json").json["comparison"]


def test_a_report_names_what_changed_and_nothing_else(bench):
    prepare(bench, [1])
    recipe(bench, [1], ports=["a"], services={"api": server("a", "one")}, env={"URL": url("a")})
    bench.run()
    (bench.root / "weights").rename(bench.root / "moved")
    bench.site(models={"acme/toy": "moved"})
    (bench.root / "data/unread").write_text("b")
    bench.run()
    assert comparison(bench)["summary"] == "All of these results come from the same images. Nothing else differed."

    (bench.root / "moved/model.bin").write_text("two")
    (bench.root / "data/prompts").write_text("b")
    bench.run("-e", "BOOST=2")
    found = {(each["kind"], each["name"]): each["files"] for each in comparison(bench)["differences"]}
    assert found == {("input", "/model"): ["model.bin"], ("input", "/data"): ["prompts"], ("variable", "BOOST"): []}


def test_resume_refuses_other_inputs_and_leaves_the_result_alone(bench):
    prepare(bench, [1, 9])
    bench.run(expect=1)
    before = bench.result()
    recipe(bench, [1, 2])
    for name, original in (("weights/model.bin", "one"), ("data/prompts", "a")):
        (bench.root / name).write_text("new")
        assert f"{name} has the hash" in bench.run("--resume", "--only", "n-2", expect=1).stderr
        (bench.root / name).write_text(original)
    assert "variable BOOST: absent -> 2" in bench.run("--resume", "--set", "n=3", "-e", "BOOST=2", expect=1).stderr
    assert bench.result() == before

    (bench.root / "weights").rename(bench.root / "moved")
    bench.site(models={"acme/toy": "moved"})
    (bench.root / "data/unread").write_text("b")
    assert "1 of 2 cells to run" in bench.run("--resume").stderr
    first, second = bench.result()["cells"]
    assert (first["started"], first["inputs"]) == (before["cells"][0]["started"], second["inputs"])
