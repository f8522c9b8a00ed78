"""A declared secret's value is in nothing that a run or its report writes."""

import json

from tests.support.bench import python, url

SECRET = "Zq7w'x\"y/éKp9v"
ECHOING_SERVER = """
import http.server, sys, urllib.parse
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        open("access.txt", "a").write(urllib.parse.unquote(self.path))
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
CLIENT = """
import json, os, sys, urllib.parse, urllib.request
key = os.environ["ENDPOINT"]
urllib.request.urlopen(sys.argv[1] + urllib.parse.quote(key))
print(repr(key))
summary = {"completed": 1, "request_throughput": 2, "model_id": key, "errors": ["", f"401 for {key}"], key: [key]}
json.dump(summary, open("summary.json", "w"))
"""


def test_a_secret_that_every_process_repeats(bench):
    service = {"command": python(ECHOING_SERVER, "${{ port.a }}"), "ready": {"port": "a"}}
    client = {"command": python(CLIENT, url("a"), "${{ typed }}"), "secrets": ["ENDPOINT"], "metrics": "vllm-bench"}
    client |= {"warmup": {}, "files": {"config": {"key": "${{ typed }}"}}}
    bench.recipe(ports=["a"], vars={"typed": ""}, services={"server": service}, benchmark=client)
    options, env = ["--set", f"typed=sh -c '{SECRET}'"], {"ENDPOINT": SECRET}
    said = [
        bench.run(*options, "--dry-run", env=env).text,
        bench.run(*options, "--dry-run", "--json", env=env).text,
        bench.run(*options, "--json", env=env, expect=1).text,
        bench("report", "--html", "page.html", "--csv", "rows.csv").text,
        bench("exec", bench.target, "-e", "ENDPOINT", "--", "sh", "-c", 'printf "is %s" "$ENDPOINT"', env=env).stdout,
    ]
    assert "1 of 2 requests failed: 401 for ***" in said[2] and said[4] == "is ***"
    assert "GET /***" in bench.log("server")
    [summary] = bench.root.glob("results/bench/*/cells/*/output/summary.json")
    assert json.loads(summary.read_text())["model_id"] == "***"
    files = {str(file): file.read_text(errors="replace") for file in bench.root.rglob("*") if file.is_file()}
    assert [name for name, text in (*enumerate(said), *files.items()) if "Zq7w" in text or "Kp9v" in text] == []


def test_resuming_takes_it_out_of_what_a_killed_launcher_left(bench):
    script = 'echo "$ENDPOINT" > key; echo written; exec sleep "$PAUSE"'
    bench.recipe(benchmark={"command": ["sh", "-c", script], "secrets": ["ENDPOINT"]})
    env = {"ENDPOINT": SECRET}
    launcher = bench.launch("-e", "PAUSE=600", env=env)
    bench.wait_for_log("written")
    launcher.kill()
    launcher.wait()
    bench.run("--resume", "-e", "PAUSE=0", env=env)
    assert [file.read_text() for file in bench.root.glob("results/bench/*/cells/*/output/key")] == ["***\n"] * 2
