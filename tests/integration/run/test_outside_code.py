"""Code that runs from outside the image is listed, and taints its cell if it stands in for the image's own."""

import hashlib

from tests.support.bench import SITE_PACKAGES
from tests.support.cli import imagebuilder

ALPHA = f"{SITE_PACKAGES}/alpha/__init__.py"
STALE = f"/tmp/pyc{SITE_PACKAGES}/alpha/__init__.cpython-311.pyc"
# Each of these copies the package to a place of its own, edits the copy and imports it.
WAYS = {
    "/results/here": "cd /results/here; python3 -c 'import alpha'",
    "/tmp/inserted": "python3 -I -c 'import sys; sys.path.insert(0, \"/tmp/inserted\"); import alpha'",
    "/tmp/bare": "env -i PYTHONPATH=/tmp/bare /usr/bin/python3 -c 'import alpha'",
    "/tmp/no-site": "cd /tmp/no-site; python3 -S -c 'import os, alpha'",
    "/tmp/killed": "cd /tmp/killed; python3 -c 'import alpha, os; os.kill(os.getpid(), 9)' || true",
    "/tmp/removed": "cd /tmp/removed; python3 -c 'import alpha'; rm -r /tmp/removed/alpha",
    "/tmp/venv/lib/python3.11/site-packages": (
        "python3 -m venv --without-pip /tmp/venv; /tmp/venv/bin/python -c 'import alpha'"
    ),
}


def shell(*lines):
    return {"command": ["sh", "-ec", "\n".join(lines)]}


def copy_of_alpha(folder):
    return f"mkdir -p {folder}/alpha; echo 'VALUE = 2' > {folder}/alpha/__init__.py"


def digest(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def listed(cell):
    return {code["path"]: code for code in cell["outside_code"]}


def test_a_module_that_stands_in_taints_however_it_got_there(bench):
    lines = [f"{copy_of_alpha(folder)}; ({command})" for folder, command in WAYS.items()]
    lines += [
        copy_of_alpha("/tmp/unzipped"),
        "(cd /tmp/unzipped; python3 -m zipfile -c /tmp/alpha.zip alpha)",
        "PYTHONPATH=/tmp/alpha.zip python3 -c 'import alpha'",
        f"cp -p {ALPHA} /tmp/saved; echo 'VALUE = 2' > {ALPHA}; python3 -Bc 'import alpha'; cp -p /tmp/saved {ALPHA}",
        # Bytecode of another alpha, whose source had the same size and time, beside honest bytecode.
        f"sed s/locked/forged/ {ALPHA} > /tmp/other.py; touch -r {ALPHA} /tmp/other.py",
        "PYTHONPYCACHEPREFIX=/tmp/pyc python3 -c 'import alpha, json'",
        f'python3 -c \'import py_compile; py_compile.compile("/tmp/other.py", "{STALE}")\'',
        "find /tmp/pyc -type f | xargs touch -d yesterday",
        "PYTHONPYCACHEPREFIX=/tmp/pyc python3 -c 'import alpha, json; assert alpha.VALUE == \"forged\"'",
        "mkdir /tmp/custom; echo > /tmp/custom/sitecustomize.py; PYTHONPATH=/tmp/custom python3 -c pass",
    ]
    bench.recipe(benchmark=shell(*lines))
    assert f"/results/here/alpha/__init__.py was run in place of {ALPHA}" in bench.run(expect=1).stderr
    [cell] = bench.result()["cells"]
    copies = {f"{folder}/alpha/__init__.py" for folder in WAYS} | {ALPHA}
    others = {"/tmp/alpha.zip", "/tmp/custom/sitecustomize.py", STALE}
    assert {taint["path"] for taint in cell["tainted"]} == copies | others
    for path in copies:
        assert (listed(cell)[path]["sha256"], listed(cell)[path]["replaces"]) == (digest("VALUE = 2\n"), ALPHA)


def test_libraries_and_programs_that_stand_in_taint(bench, tmp_path):
    for name in ("nl", "rev"):
        (tmp_path / "x/bin").mkdir(parents=True, exist_ok=True)
        (tmp_path / "x/bin" / name).write_text("#!/bin/sh\nexec true\n")
        (tmp_path / "x/bin" / name).chmod(0o755)
    lines = [
        "mkdir /opt/found /opt/named",
        "for f in /opt/found /opt/named; do cp -L /usr/lib/*/libbz2.so.1.0 $f; echo >> $f/libbz2.so.1.0; done",
        "LD_LIBRARY_PATH=/opt/found python3 -c 'import bz2, os; os._exit(0)'",
        "python3 -c 'import ctypes, os; ctypes.CDLL(\"/opt/named/libbz2.so.1.0\"); os._exit(0)'",
        "mkdir /opt/gone; cp /usr/bin/true /opt/gone/fold; cp /usr/bin/true /opt/gone/fmt; sleep 0.05",
        "PATH=/opt/gone:$PATH python3 -c 'import os, subprocess; subprocess.run([\"fold\"]); os._exit(0)'",
        "rm /opt/gone/fold; PATH=/opt/gone:$PATH python3 -c 'import os; os.system(\"fmt\")'; rm -r /opt/gone",
        "python3 -m venv --without-pip --copies /tmp/same; /tmp/same/bin/python -c pass",
        "PATH=/x/bin:$PATH nl; cat /x/bin/rev",
        "mkdir /tmp/shims; cp /usr/bin/true /tmp/shims/od; cp /usr/bin/true /tmp/shims/pr; sleep 0.05; /tmp/shims/od",
        "mkdir /tmp/lib /tmp/bin; cp -L /usr/lib/*/libz.so.1 /tmp/lib; cp /tmp/lib/libz.so.1 /tmp/fast.so",
        "echo >> /tmp/lib/libz.so.1; LD_LIBRARY_PATH=/tmp/lib python3 -c 'import zlib'",
        "LD_PRELOAD=/tmp/fast.so python3 -c pass",
        "cp -L /usr/bin/python3 /tmp/python3; echo >> /tmp/python3; /tmp/python3 -c pass",
        "cp /usr/bin/sleep /tmp/bin; echo >> /tmp/bin/sleep; /tmp/bin/sleep 600 &",
        "printf '#!/bin/sh\\npython3 -c pass\\n' > /tmp/bin/tac; chmod +x /tmp/bin/tac; PATH=/tmp/bin:$PATH tac",
    ]
    bench.recipe(benchmark=shell(*lines), mounts=[{"source": str(tmp_path / "x"), "destination": "/x"}])
    bench.run(expect=1)
    [cell] = bench.result()["cells"]
    tainted = {taint["path"] for taint in cell["tainted"]}
    programs = {"/tmp/python3", "/tmp/bin/sleep", "/tmp/bin/tac", "/x/bin/nl", "/tmp/shims/od"}
    programs |= {"/opt/gone/fold", "/opt/gone/fmt"}
    libraries = {"/tmp/lib/libz.so.1", "/tmp/fast.so", "/opt/found/libbz2.so.1.0", "/opt/named/libbz2.so.1.0"}
    assert tainted == programs | libraries
    assert listed(cell)["/tmp/bin/tac"]["replaces"] == "/usr/bin/tac"
    assert listed(cell)["/tmp/fast.so"]["preloaded"]


def test_code_of_ones_own_is_listed_in_each_cell_of_its_service_and_taints_nothing(bench, tmp_path):
    checkout = tmp_path / "checkout"
    (checkout / "alpha").mkdir(parents=True)
    (checkout / "alpha/__init__.py").write_text("VALUE = 'only mounted'\n")
    (checkout / "helper.py").write_text("import time\n")
    (checkout / "serve.py").write_text("import helper; print('up', flush=True); helper.time.sleep(600)\n")
    lines = [
        f"touch {ALPHA}; python3 -c 'import alpha; print(ascii(chr(233).encode(\"l1\")))'",
        f"mkdir -p {SITE_PACKAGES}/alpha/__pycache__; cd {SITE_PACKAGES}/alpha/__pycache__",
        "echo > device.f-1.py311.nbi; echo > device.f-1.py311.1.nbc; echo ${{ n }}",
    ]
    bench.recipe(
        sweep={"n": ["1", "2"]},
        servers="shared",
        mounts=[{"source": str(checkout), "destination": "/x"}],
        services={"api": {"command": ["python3", "/x/serve.py"], "ready": {"log": "up"}}},
        benchmark=shell(*lines),
    )
    bench.run()
    first, second = bench.result()["cells"]
    assert first["logs"]["api"] == second["logs"]["api"]
    for cell in (first, second):
        assert [(code["process"], code["kind"], code["path"], code["replaces"]) for code in cell["outside_code"]] == [
            ("api", "module", "/x/helper.py", None),
            ("api", "program", "/x/serve.py", None),
        ]
    assert bench.log().startswith("b'\\xe9'\n")
    assert not list(bench.root.rglob(".observer-*"))


def test_what_could_not_be_seen_leaves_the_list_unknown(bench, tmp_path):
    (tmp_path / "x").mkdir()
    for name in ("libz.so.1", "libbz2.so.1.0"):
        (tmp_path / "x" / name).write_text(name)
    # The hook loads at the first import that is not built in.
    benchmark = shell("python3 -S -c 'import time; time.sleep(1.5)'", "cat /x/libz.so.1")
    bench.recipe(benchmark=benchmark, mounts=[{"source": str(tmp_path / "x"), "destination": "/x"}])
    assert "not all code that ran is known" in bench.run().stderr
    [cell] = bench.result()["cells"]
    assert cell["outside_code"] is None
    assert "not all code that ran is known" in imagebuilder("report", cwd=bench.root).stdout
    assert imagebuilder("report", "--json", cwd=bench.root).json["rows"][0]["observed"] is False
    assert cell["unobserved"] == [
        "benchmark: /x/libz.so.1 was opened, and a short-lived program may have loaded it",
        "benchmark: python3.11 ran without the hook",
    ]
