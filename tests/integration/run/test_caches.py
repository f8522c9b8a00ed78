"""JIT caches are in the record, and only clean cells add to them."""

import csv
import hashlib

import pytest

from tests.support.bench import python, url

# A server that compiles a kernel when it starts, and one for each path that it is first asked for.
COMPILER = """
import http.server, os, sys
def kernel(name):
    if not os.path.exists(f"/jit/{name}"):
        open(f"/jit/{name}", "w").write(os.environ.get("BODY", "good"))
    if name == "taint":
        os.mkdir("/results/patched-1.0.dist-info")
    return open(f"/jit/{name}", "rb").read()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = kernel(self.path[1:])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)
kernel("start")
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
ASK = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1] + sys.argv[-1]).read().decode())"


@pytest.fixture
def serve(bench):
    bench.site(**{"jit-cache": "jit"})

    def serve(name, benchmark, **more):
        service = {"command": python(COMPILER, "${{ port.a }}"), "ready": {"port": "a"}, "caches": ["/jit"]}
        bench.recipe(name, ports=["a"], services={"api": service}, benchmark=benchmark, **more)

    return serve


def caches(bench, name):
    return [cache for cell in bench.result(name)["cells"] for cache in cell["caches"]]


def compiled(cache):
    return {file["path"]: file["phase"] for file in cache["compiled"]}


def test_a_result_says_what_was_found_and_compiled_and_report_marks_a_late_compile(bench, serve):
    for name in ("cold", "warm"):
        serve(name, {"command": python(ASK, url("a")), "flags": {"ask": "late"}, "warmup": {"ask": "early"}})
    assert "/jit/late was compiled during the measurement" in bench.run(name="cold").stderr
    assert "during the measurement" not in bench.run(name="warm").stderr
    [cold], [warm] = caches(bench, "cold"), caches(bench, "warm")
    assert compiled(cold) == {"start": "start-up", "early": "warm-up", "late": "measurement"}
    assert cold["compiled"][0]["sha256"] == f"sha256:{hashlib.sha256(b'good').hexdigest()}"
    assert (cold["found_files"], warm["found_files"], warm["compiled"]) == (0, 3, [])
    assert cold["found"] != warm["found"] and warm["found_from"] == [bench.result("cold")["run_id"]]
    shown = bench("report", "--csv", "rows.csv", "--html", "page.html").stdout
    rows = csv.DictReader((bench.root / "rows.csv").read_text().splitlines())
    assert {row["recipe"]: (row["status"], row["compiling"]) for row in rows} == {
        "cold": ("passed", "true"),
        "warm": ("passed", "false"),
    }
    assert "COMPILING" in shown and "1 compiling" in (bench.root / "page.html").read_text()


def test_a_tainted_cell_leaves_nothing_and_a_clean_one_on_the_same_services_does(bench, serve):
    benchmark = {"command": python(ASK, url("a"), "${{ kernel }}")}
    serve("mixed", benchmark, servers="shared", sweep={"kernel": ["one", "taint", "three"]})
    bench.run(name="mixed", expect=1)
    one, taint, three = caches(bench, "mixed")
    assert [cache["kept"] for cache in (one, taint, three)] == [True, False, True]
    assert compiled(taint) == {"taint": "measurement"}
    assert three["found"] == taint["found"] != one["found"]


def test_a_killed_run_and_an_unverified_one_leave_nothing_for_a_verified_one(bench):
    def compiling(name, then):
        command = ["sh", "-c", f"test -e /jit/kernel || echo {name} > /jit/kernel; cat /jit/kernel; {then}"]
        bench.recipe(name, benchmark={"command": command, "caches": ["/jit"]})

    bench.site(**{"jit-cache": "jit"})
    compiling("killed", "exec sleep 600")
    launcher = bench.launch(name="killed")
    bench.wait_for_log("killed", name="killed")
    launcher.kill()
    launcher.wait()
    for name, options in (("unverified", ["--unverified"]), ("clean", [])):
        compiling(name, "true")
        bench.run(*options, name=name)
        assert bench.log(name=name) == f"{name}\n"
