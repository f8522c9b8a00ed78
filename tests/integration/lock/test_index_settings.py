"""The user's settings for pip and uv, against the real uv and a real TLS server with a private authority."""

import shutil
import ssl
import subprocess
import sys

import pytest
from uv import find_uv_bin

from imagebuilder.tools.network.trust import VARIABLES
from tests.support.git import git_over_http
from tests.support.packages import make_archive, make_wheel
from tests.support.servers import FileServer

FILES_ONLY = "FROM scratch\nCOPY --from=src . /rootfs/opt/lib\n"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A folder with ca/ca.pem, and a certificate and key that it signed in leaf.pem."""
    folder = tmp_path_factory.mktemp("authority")
    (folder / "ca").mkdir()
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 -CA ca/ca.pem -CAkey ca.key"
    for options in ("-subj /CN=ca -keyout ca.key -out ca/ca.pem", f"-subj /CN=leaf -keyout key -out crt {leaf}"):
        subprocess.run([*new.split(), *options.split()], cwd=folder, check=True, capture_output=True)
    (folder / "leaf.pem").write_text((folder / "crt").read_text() + (folder / "key").read_text())
    return folder


@pytest.fixture
def private(tiny, authority):
    """The project's index is on TLS, and no setting trusts it yet. Gives the server's context."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority / "leaf.pem")
    tiny.index.stop()
    tiny.index = FileServer(tiny.index.folder, tls)
    tiny.env |= {**dict.fromkeys(VARIABLES), "PIP_INDEX_URL": f"{tiny.index.url}/simple"}
    tiny.wheel("pkg", "1.0")
    return tls


def pip_conf(tiny, text):
    (tiny.folder / "pip.conf").write_text(f"[global]\n{text}\n")
    return {"PIP_CONFIG_FILE": tiny.folder / "pip.conf"}


@pytest.mark.parametrize("setting", ["pip.conf", "PIP_CERT", "SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_any_one_setting_serves_uv_downloads_and_git(tiny, private, authority, setting):
    named = authority / ("ca" if setting == "SSL_CERT_DIR" else "ca/ca.pem")
    env = pip_conf(tiny, f"cert = {named}") if setting == "pip.conf" else {setting: named}
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    make_archive(tiny.index.folder / "data.tar.gz", {"data": "one"})
    tiny.repo("lib", {"data": "one"})
    with git_over_http(tiny.folder / "git", private) as git:
        lib = f'[components.lib]\ngit = "{git}/lib"\ninputs.data.url = "{tiny.index.url}/data.tar.gz"\n'
        tiny.target(f'packages = ["pkg"]\n{lib}')
        tiny("lock", env=env)
    assert tiny.versions() == {"pkg": "1.0", "lib": None}


def test_an_authority_that_nothing_names_is_refused_unless_the_host_is_exempt(tiny, private):
    host = tiny.index.url.removeprefix("https://")
    tiny.target('packages = ["pkg"]')
    tiny("lock", expect=3)
    tiny("lock", env=pip_conf(tiny, f"trusted-host = {host}"))
    shutil.rmtree(tiny.store / "blobs")
    assert "SSL_CERT_FILE" in tiny("fetch", expect=3, env={"UV_INSECURE_HOST": "127.0.0.1:1"}).stderr
    assert "/no/ca.pem, where no PEM" in tiny("fetch", expect=3, env={"PIP_CERT": "/no/ca.pem"}).stderr
    tiny("fetch", env={"UV_INSECURE_HOST": host})


def test_pips_client_certificate_is_shown(tiny, private, authority):
    private.load_verify_locations(authority / "ca/ca.pem")
    private.verify_mode = ssl.CERT_REQUIRED
    tiny.target('packages = ["pkg"]')
    tiny("lock", env=pip_conf(tiny, f"cert = {authority}/ca/ca.pem\nclient-cert = {authority}/leaf.pem"))
    assert tiny.versions() == {"pkg": "1.0"}


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("uv.toml", '[[index]]\nurl = "{ours}"', "1.0"),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "{ours}"\n[tool.uv.pip]\noutput-file = "pyproject.toml"', "1.0"),
        ("../uv.toml", 'index-strategy = "unsafe-best-match"\n[[index]]\nurl = "{ours}"', "2.0"),
        ("uv.toml", '[[index]]\nname = "only-by-name"\nurl = "{ours}"\nexplicit = true', "2.0"),
        ("uv.toml", '[[index]]\nurl = "../ours"\nformat = "flat"', "1.0"),
    ],
)
def test_the_version_is_the_one_that_uv_would_choose(tiny, file, text, expected):
    ours = FileServer(tiny.folder / "ours")
    for name in ("resolved", "chosen"):
        make_wheel(ours.folder, name, "1.0")
        tiny.wheel(name, "2.0")
    (tiny.folder / "home/uv").mkdir(parents=True)
    users = f'[[index]]\nurl = "{tiny.index.url}/simple"\n[[index]]\nurl = "{ours.url}/none"\ndefault = true\n'
    (tiny.folder / "home/uv/uv.toml").write_text(users)
    settings = text.format(ours=f"{ours.url}/simple")
    (tiny.root / file).write_text(settings)
    tiny.env |= {"UV_NO_CONFIG": None, "XDG_CONFIG_HOME": tiny.folder / "home"}
    # The resolver picks the first. For a wheel that only a build sees, we do.
    tiny.target('packages = ["resolved"]\n[components.chosen]\nwheel = "chosen"\nbuild-only = true')
    tiny("lock")

    command = [
        find_uv_bin(),
        "pip",
        "compile",
        "-",
        "--no-cache",
        "--python",
        sys.executable,
        "-o",
        tiny.folder / "out.txt",
    ]
    env = {"XDG_CONFIG_HOME": tiny.folder / "home"}
    by_uv = subprocess.run(command, input="resolved", cwd=tiny.root, env=env, capture_output=True, text=True)
    ours.stop()
    assert f"resolved=={expected}" in by_uv.stdout, by_uv.stderr
    assert tiny.versions() == {"resolved": expected, "chosen": expected}
    assert (tiny.root / file).read_text() == settings
