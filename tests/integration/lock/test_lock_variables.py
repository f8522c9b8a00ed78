"""`[env]` and `build-args`, with BuildKit's reading of the same text as the oracle."""

import json

import tomli_w

from tests.support.engine import docker
from tests.support.packages import make_archive

TABLE = {
    "UCX_HOME": "/opt/ucx",
    "BIN": "${UCX_HOME}/bin",
    "BEFORE": "$PATH",
    "PATH": "$BIN:$PATH",
    "AFTER": "$PATH",
    "LIBS": "$UCX_HOME/lib${LIBS:+:${LIBS}}",
    "MORE": "/x${LIBS:+:${LIBS}}",
    "EMPTY": "",
    "DEFAULTS": "${EMPTY:-a} ${EMPTY-b} ${UNSET-${BIN}} ${EMPTY+c} ${EMPTY:+d} ${BIN:?needed}",
    "TEXT": r"\$HOME \${HOME} {a} 5$ $(id) a\b",
}


def variables(image):
    return dict(entry.split("=", 1) for entry in json.loads(docker("inspect", image))[0]["Config"]["Env"])


def table(header, values):
    return f"[{header}]\n{tomli_w.dumps(values)}"


def test_env_and_build_args_are_read_as_a_dockerfile_reads_them(real, derive_image):
    real.write(
        {"dockerfiles/lib.Dockerfile": 'FROM base\nARG FLAGS\nRUN mkdir /rootfs && echo "$FLAGS" > /rootfs/seen\n'}
    )
    arguments = {"Z": "$GPU_ARCH", "FLAGS": "$Z ${VERSION} ${PATH:+path} -rpath,$ORIGIN"}
    source = f'[components.lib]\ngit = "{real.repo("lib", {"data": "one"}).path}"\nversion = "1.5"\n'
    real.target(table("env", TABLE) + source + table("components.lib.build-args", arguments), hardware="mi300x")
    real.build()
    by_buildkit = derive_image(real.base, [f'ENV {name}="{text}"' for name, text in TABLE.items()])
    assert variables(real.name) == variables(by_buildkit)
    assert variables(real.name)["BIN"] == "/opt/ucx/bin"
    assert docker("run", "--rm", real.name, "cat", "/seen") == "gfx942 1.5 path -rpath,$ORIGIN"

    real.target(
        table("env", dict(sorted(TABLE.items()))) + source + table("components.lib.build-args", arguments),
        hardware="mi300x",
    )
    assert "env-order" in real("lock", "--check", expect=1).stdout


def test_an_unknown_name_is_refused_with_its_line(tiny):
    tiny.write({"locks/_shared.toml": '[env]\nUCX_HOME = "/opt/ucx"\nBIN = "${UCX_HOM}/bin"\n'})
    tiny.target('extends = "_shared"')
    said = tiny("lock", expect=2).stderr
    assert "_shared.toml:3: BIN uses $UCX_HOM" in said and "did you mean $UCX_HOME?" in said
    assert not tiny.lock_path().exists()

    tiny.target('extends = "_shared"\n[env]\nROOT = "/r"\nBIN = "$ROOT/bin:$BIN"\n')
    tiny.build()
    assert variables(tiny.name)["BIN"] == "/r/bin"


def test_what_would_silently_come_to_nothing_is_refused_with_its_line(tiny):
    tiny.write({"dockerfiles/lib.Dockerfile": "FROM scratch\nARG NIC=cx7\nCOPY --from=src . /rootfs/$NIC\n"})
    source = f'[components.lib]\ngit = "{tiny.repo("lib", {"data": "one"}).path}"\n'
    tiny.target(f'{source}[components.lib.build-args]\nNIC = "io"\nref = "v1"\n')
    assert ".toml:7: dockerfiles/lib.Dockerfile has no ARG ref" in tiny("lock", expect=2).stderr
    tiny.target('remove-paths = ["/root/.ssh/*"]')
    assert ".toml:3: `remove-paths` takes no pattern" in tiny("lock", expect=2).stderr
    make_archive(tiny.root / "lib.tar.gz", {"data": "one"})
    tiny.target(f'[components.lib]\nurl = "{tiny.index.url}/lib.tar.gz#sha256={"0" * 64}"')
    (tiny.root / "lib.tar.gz").rename(tiny.index.folder / "lib.tar.gz")
    assert "has other bytes" in tiny("lock", expect=1).stderr


def test_adding_to_a_path_that_the_base_does_not_set_is_refused(tiny):
    for text in ("/opt/x:$PATH", "${PATH}:/opt/x"):
        tiny.target(table("env", {"PATH": text}))
        said = tiny("lock", expect=2).stderr
        assert ".toml:4: PATH uses $PATH" in said and "/usr/bin" in said
    tiny.target(table("env", {"PATH": "/opt/x:${PATH:-/usr/local/bin}"}))
    tiny.build()
    assert variables(tiny.name)["PATH"] == "/opt/x:/usr/local/bin"
