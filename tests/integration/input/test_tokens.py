"""One made-up token in every place that takes a login, from lock to run; then every byte written is searched."""

import base64
import gzip
import json
import shutil

from tests.support.engine import docker
from tests.support.git import git_over_http
from tests.support.packages import make_archive, make_wheel
from tests.support.registry_front import Front

TOKEN = "made-up-t0ken-in-a-url"
OF_THE_ENVIRONMENT = "made-up-t0ken-in-a-variable"
OF_NO_SPECIAL_NAME = "made-up-t0ken-passed-by-name"
LOGIN = base64.b64encode(f"me:{TOKEN}".encode()).decode()


def with_login(url):
    return url.replace("://", f"://me:{TOKEN}@")


def files_that_hold(needles, *folders):
    def content(path):
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b\x08") else data

    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if any(needle.encode() in content(path) + bytes(path) for needle in needles)]


def test_a_token_gets_every_input_and_is_in_no_byte_that_is_written(tiny, shell_base, make_registry, tmp_path):
    app, registry = tiny, make_registry()
    app.base = shell_base
    front = Front(registry.address)

    def demand_login(request):
        if request.headers.get("Authorization") != f"Basic {LOGIN}" and f"token={TOKEN}" not in request.path:
            request.send_error(401)
            return True

    app.index.intercept = demand_login
    challenge = (401, {"WWW-Authenticate": 'Basic realm="test"'})
    front.intercept = lambda _method, _path, headers: headers.get("Authorization") != f"Basic {LOGIN}" and challenge
    (tmp_path / "docker").mkdir()
    (tmp_path / "docker/config.json").write_text(json.dumps({"auths": {front.address: {"auth": LOGIN}}}))
    (tmp_path / "temporary").mkdir()
    app.wheel("dep", "1.0")
    make_wheel(app.index.folder / "page", "pkg", "1.0", requires=["dep"])
    for name in ("signed", "mirrored"):
        make_archive(app.index.folder / f"{name}.tar.gz", {"data": name})
    short_id = app.repo("tool", {"data": "tool"}).head[:10]  # It takes the history, which the store keeps.
    app.write({"dockerfiles/tool.Dockerfile": "FROM base\nWORKDIR /rootfs\nRUN set && set > seen\n"})
    app.env |= {
        "PIP_INDEX_URL": f"{with_login(app.index.url)}/simple",
        "IMAGEBUILDER_MIRRORS": f"http://127.0.0.1:1/={with_login(app.index.url)}/",
        "HF_TOKEN": OF_THE_ENVIRONMENT,
        "PASS": OF_NO_SPECIAL_NAME,
        "TMPDIR": tmp_path / "temporary",
    }
    logged_in = {"DOCKER_CONFIG": tmp_path / "docker"}
    script = f'echo "$HF_TOKEN $PASS"; echo {OF_THE_ENVIRONMENT} {OF_NO_SPECIAL_NAME} {with_login(app.index.url)}'
    recipe = {"target": app.name, "secrets": ["HF_TOKEN", "PASS"], "benchmark": {"command": ["sh", "-c", script]}}
    app.write({"recipes/bench.yaml": json.dumps(recipe)})
    said = []

    def command(*arguments, **options):
        said.append(app(*arguments, **options).text)

    with git_over_http(app.folder / "git") as git:
        app.target(
            f"""
            [components.pkg]
            wheel = "pkg"
            find-links = "{with_login(app.index.url)}/page/"
            [components.tool]
            git = "{with_login(git)}/tool"
            ref = "{short_id}"
            inputs.signed.url = "{app.index.url}/signed.tar.gz?token={TOKEN}"
            inputs.mirrored.url = "http://127.0.0.1:1/mirrored.tar.gz"
            """
        )
        command("--debug", "lock", "--json")
        shutil.rmtree(app.store / "blobs")
        command("--debug", "fetch")
    command("--debug", "build", app.name, "--json")
    command("--debug", "push", app.name, "--registry", front.address, "--json", env=logged_in)
    command("--debug", "run", "bench", "--json")
    command("run", "bench", "--dry-run", "--json")

    # Failures quote addresses: the repository is gone, the index refuses, and a registry takes no login this way.
    command("lock", "--json", "--update", "tool", expect=3)
    app.index.intercept = lambda request: request.send_error(403) or True
    command("lock", "--json", "--update", "dep", expect=3)
    command("push", app.name, "--json", "--registry", f"me:{TOKEN}@{front.address}", expect=2)
    front.stop()

    needles = (TOKEN, LOGIN, OF_THE_ENVIRONMENT, OF_NO_SPECIAL_NAME)
    said += [docker("inspect", app.name), docker("history", "--no-trunc", app.name)]
    assert [text for text in said if any(needle in text for needle in needles)] == []
    [log] = app.root.glob("results/**/benchmark.log")
    assert log.read_text() == f"*** ***\n*** *** {app.index.url.replace('://', '://***@')}\n"
    assert files_that_hold([f"{app.index.url}/signed.tar.gz"], registry.folder), "the pushed project is searched"
    written = files_that_hold(needles, app.root, app.store, registry.folder, tmp_path / "temporary")
    assert sorted(written) == [app.root / f"locks/{app.name}.toml", app.root / "recipes/bench.yaml"]
