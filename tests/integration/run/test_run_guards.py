"""What keeps a run on the verified bytes, on the right node, and talking to its own servers."""

import http.server
import threading

import pytest

from imagebuilder.tools.host.reservations import claim
from tests.support.bench import FETCH, SITE_PACKAGES, SLEEPER, python, server, url
from tests.support.slurm import free_port


def test_a_node_with_other_gpus_is_refused_and_both_are_named(bench):
    bench.stub("rocm_agent_enumerator", "echo gfx000; echo gfx942")
    bench.recipe(target=bench.gpu_target, benchmark={"command": "touch ran"})
    refused = bench.run(expect=1).stderr
    assert "built for gfx950" in refused and "GPUs are gfx942" in refused
    assert not list(bench.root.rglob("ran"))


def test_a_node_with_too_few_gpus_is_no_verdict_on_the_benchmark(bench):
    bench.stub("rocm_agent_enumerator", "echo gfx950")
    bench.recipe(target=bench.gpu_target, benchmark={"command": "true", "gpus": "2"})
    assert "needs 2 GPUs, and the node offers 1" in bench.run(expect=3).stderr


def test_a_gpu_that_another_run_has_is_not_taken(bench):
    bench.stub("rocm_agent_enumerator", "yes gfx950 | head -n 32")
    bench.recipe(target=bench.gpu_target, benchmark={"command": "true", "gpus": "2"})
    with claim("gpu-31"):
        refused = bench.run(env={"ROCR_VISIBLE_DEVICES": "30,31"}, expect=3).stderr
    assert "needs 2 of the node's 2 GPUs, and other runs have left fewer" in refused


def test_no_home_is_mounted_and_the_user_site_is_off(bench, tmp_path):
    user_site = tmp_path / "home/.local/lib/python3.11/site-packages"
    user_site.mkdir(parents=True)
    (user_site / "alpha.py").write_text("VALUE = 'the user\\'s'")
    show = {"command": python("import alpha; print(alpha.VALUE)")}
    bench.recipe(benchmark=show, env={"HOME": "/h"}, mounts=[{"source": str(tmp_path / "home"), "destination": "/h"}])
    bench.run()
    assert bench.log() == "locked\n"
    bench.recipe(benchmark=show, env={"PYTHONPATH": "/x"}, mounts=[{"source": str(user_site), "destination": "/x"}])
    assert f"/x/alpha.py was run in place of {SITE_PACKAGES}/alpha/__init__.py" in bench.run(expect=1).stderr


@pytest.mark.parametrize(
    ("destination", "message"),
    [
        (f"{SITE_PACKAGES}/alpha", "would cover verified files"),
        ("/usr/local", "would cover verified files"),
        ("/bin/../lib/python3.11/json", "would cover verified files"),
        (f"{SITE_PACKAGES}/extra", "would add unverified code"),
    ],
)
def test_a_mount_over_or_among_verified_files_is_refused(bench, tmp_path, destination, message):
    done = bench("exec", bench.target, "--mount", f"{tmp_path}:{destination}", "--", "true", expect=1)
    assert message in done.stderr
    assert not (bench.root / "results").exists()


def test_changed_files_and_new_packages_taint_a_run(bench):
    changes = [
        f"echo '# patched' >> {SITE_PACKAGES}/alpha/__init__.py",
        "rm /usr/bin/tac",
        f"echo > {SITE_PACKAGES}/extra.pth",
        "mkdir -p /tmp/venv/late-2.0.dist-info && echo > /tmp/venv/late-2.0.dist-info/METADATA",
    ]
    patcher = {"command": ["sh", "-ec", f"{changes[0]}; echo done; exec sleep 600"], "ready": {"log": "done"}}
    bench.recipe(services={"api": patcher}, benchmark={"command": ["sh", "-ec", "; ".join(changes[1:])]})
    assert "tainted" in bench.run(expect=1).stderr
    result = bench.result()
    assert result["tainted"] and result["status"] == "failed"
    assert {(taint["process"], taint["path"], taint["change"]) for taint in result["cells"][0]["tainted"]} == {
        ("api", f"{SITE_PACKAGES}/alpha/__init__.py", "changed"),
        ("benchmark", "/usr/bin/tac", "deleted"),
        ("benchmark", f"{SITE_PACKAGES}/extra.pth", "added"),
        ("benchmark", "/tmp/venv/late-2.0.dist-info", "added"),
    }


def test_a_package_that_is_installed_in_the_working_folder_taints_a_run(bench):
    bench.recipe(benchmark={"command": "mkdir -p venv/alpha-2.0.dist-info"})
    assert "/results/venv/alpha-2.0.dist-info was added" in bench.run(expect=1).stderr
    assert bench.result()["tainted"]


def test_bytecode_caches_scratch_files_and_new_times_do_not_taint(bench):
    harmless = [
        f"python3 -m compileall -qf -o1 {SITE_PACKAGES}/alpha",
        f"touch {SITE_PACKAGES}/alpha/__init__.py /usr/share",
        f"echo > {SITE_PACKAGES}/alpha/jit/kernel.so",
        "mkdir -p ~/.cache/x /opt/empty; echo > ~/.cache/x/y; echo > /var/log/z",
    ]
    bench.recipe(benchmark={"command": ["sh", "-ec", "; ".join(harmless)], "caches": [f"{SITE_PACKAGES}/alpha/jit"]})
    bench.run()
    assert not bench.result()["tainted"]


class Stranger(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"another model")


@pytest.fixture
def start_stranger():
    servers = []

    def start(port):
        servers.append(http.server.HTTPServer(("127.0.0.1", port), Stranger))
        servers[-1].requests = []
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return servers[-1]

    yield start
    for stranger in servers:
        stranger.shutdown()
        stranger.server_close()


def test_a_port_that_another_server_has_is_avoided_or_refused(bench, start_stranger):
    stranger = start_stranger(0)
    number = str(stranger.server_port)
    body = {"services": {"api": server("a", "ours")}, "benchmark": {"command": python(FETCH, url("a"))}}
    bench.recipe(ports={"a": number}, **body)
    bench.run()
    assert bench.log() == "got ours\n"
    bench.recipe(ports={"a": {"number": number, "fixed": True}}, **body)
    assert f"port {number}, which the recipe fixes for a, is in use" in bench.run(expect=3).stderr
    assert stranger.requests == []


def test_while_a_server_loads_no_other_run_takes_its_port_and_no_stranger_passes_for_it(bench, start_stranger):
    number = str(free_port())
    loading = SLEEPER | {"ready": {"port": "a", "path": "/health"}}
    bench.recipe(ports={"a": number}, services={"api": loading}, benchmark={"command": python(FETCH, url("a"))})
    launcher = bench.launch()
    bench.wait_for_log("asleep")
    bench.recipe("other", ports={"a": number}, benchmark={"command": ["echo", "${{ port.a }}"]})
    bench.run(name="other")
    assert int(bench.log(name="other")) != int(number)

    stranger = start_stranger(int(number))
    assert launcher.wait() == 3
    assert "taken by a process that is not of this run" in launcher.stdout.read()
    assert stranger.requests == []
