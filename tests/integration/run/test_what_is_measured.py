"""The measurement is the benchmark's own, on the image's own kernels."""

from tests.support.bench import FETCH, SITE_PACKAGES, python, url

SAVE = """
import json, os, sys
count = int(sys.argv[-1])
json.dump({"completed": count, "failed": 0, "request_throughput": 1}, open(f"/results/{count}.json", "w"))
"""
CACHING_SERVER = """
import http.server, sys
seen = set()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hit" if self.path in seen else b"miss")
        seen.add(self.path)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
# As aiter/jit/core.py looks for a module, and compiles it if it is not there.
AITER = """
import os, sys
folder = os.environ["AITER_JIT_DIR"]
os.makedirs(folder, exist_ok=True)
for name in sys.argv[1:]:
    path = f"{folder}/{name}.so"
    if not os.path.exists(path):
        open(path, "w").write("compiled")
    print(open(path).read())
"""


def test_a_warm_up_that_saves_its_result_is_no_measurement(bench):
    bench.recipe(benchmark={"command": python(SAVE), "flags": {"n": 40}, "warmup": {"n": 2}, "metrics": "vllm-bench"})
    bench.run()
    [cell] = bench.result()["cells"]
    assert [measured["completed"] for measured in cell["metrics"]["measurements"]] == [40]
    assert list(bench.root.glob("results/bench/*/cells/default/warmup/2.json"))


def test_aiters_jit_folder_does_not_hide_the_images_kernels(bench, derive_image, tmp_path):
    copy = f"COPY kernel {SITE_PACKAGES}/aiter/jit/module_gemm.so"
    image = derive_image(f"{bench.target}:latest", [copy], {"kernel": "prebuilt"})
    bench.site(**{"jit-cache": str(tmp_path / "jit")})
    benchmark = {"command": python(AITER, "module_gemm", "module_moe"), "env": {"AITER_JIT_DIR": "/opt/cache/aiter"}}
    bench.recipe(benchmark=benchmark)
    assert "would compile again the kernels" in bench.run("--image", image, "--unverified", expect=2).stderr
    bench.recipe(benchmark=benchmark | {"caches": ["/opt/cache"]})
    bench.run("--image", image, "--unverified")
    assert bench.log() == "prebuilt\ncompiled\n"
    # What an earlier release let AITER compile gives way.
    [kept] = (tmp_path / "jit").rglob("aiter")
    (kept / "module_gemm.so").unlink()
    (kept / "module_gemm.so").write_text("compiled")
    bench.recipe("again", benchmark=benchmark | {"caches": ["/opt/cache"]})
    bench.run("--image", image, "--unverified", name="again")
    assert bench.log(name="again") == "prebuilt\ncompiled\n"


def test_a_later_cell_finds_its_prompt_cached_only_if_the_recipe_asks(bench):
    service = {"command": python(CACHING_SERVER, "${{ port.a }}"), "ready": {"port": "a"}}
    body = {"model": {"name": "m", "path": "/m"}, "ports": ["a"], "servers": "shared", "sweep": {"c": [1, 2]}}
    body |= {"services": {"server": service}, "benchmark": {"command": python(FETCH, url("a", "/prompt"))}}
    for name, more, second in (("cold", {}, "got miss\n"), ("warm", {"prefix-cache": "warm"}, "got hit\n")):
        bench.recipe(name, **body, **more)
        bench.run(name=name)
        assert [bench.log(name=name, cell=cell) for cell in (0, 1)] == ["got miss\n", second]
