"""The docker command line's own settings: which engine it talks to, and its logins."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.common.files import read_text
from imagebuilder.model.reference import DOCKER_HUB, DOCKER_HUB_API

_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
_DOCKER_HUB_LOGIN = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60
_CONFIG_VARIABLE = "DOCKER_AUTH_CONFIG"
# The user name with which Docker marks a secret as an identity token.
_TOKEN_USER = "<token>"


class Endpoint(NamedTuple):
    """Where an engine listens, and how to connect to it."""

    address: str
    context: str | None = None
    certificates: Path | None = None
    """The folder of ca.pem, cert.pem and key.pem, where TLS is on."""
    verify: bool = True


@dataclass(frozen=True)
class Login:
    """A user name, with a password or a token, for one registry."""

    username: str
    secret: str = field(repr=False)

    @property
    def is_identity_token(self) -> bool:
        """Whether the secret is an OAuth refresh token, and no password."""
        return self.username == _TOKEN_USER


def config_folder() -> Path:
    """Return the folder of the docker command line's settings."""
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def _config_file() -> Path:
    return config_folder() / "config.json"


def find_endpoint() -> Endpoint:
    """Return the engine that the docker command line would use.

    Its order is DOCKER_HOST, DOCKER_CONTEXT, the current context, and the default socket.
    """
    if host := os.environ.get("DOCKER_HOST", "").strip():
        return _host_endpoint(host)
    context = os.environ.get("DOCKER_CONTEXT") or _config().get("currentContext")
    if context and context != "default":
        return _context_endpoint(str(context))
    return Endpoint(_DEFAULT_ADDRESS)


def _host_endpoint(address: str) -> Endpoint:
    if "://" not in address:
        address = f"tcp://{address}"
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    wants_tls = verify or bool(os.environ.get("DOCKER_TLS"))
    if address.startswith("tcp://") and wants_tls:
        certificates = Path(os.environ.get("DOCKER_CERT_PATH") or config_folder())
        return Endpoint(address, certificates=certificates, verify=verify)
    return Endpoint(address)


def _context_endpoint(name: str) -> Endpoint:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    contexts = config_folder() / "contexts"
    try:
        settings = _json_object(contexts / "meta" / key / "meta.json")["Endpoints"]["docker"]
        address = str(settings["Host"])
        verify = not settings.get("SkipTLSVerify")
    except (KeyError, TypeError):
        raise Unavailable(
            f"the Docker context {name!r} is not in {contexts}",
            hint="`docker context ls` shows those that are",
        ) from None
    certificates = contexts / "tls" / key / "docker"
    if address.startswith("tcp://") and (certificates.is_dir() or not verify):
        return Endpoint(address, name, certificates, verify)
    return Endpoint(address, name, verify=verify)


def find_login(registry: str) -> Login | None:
    """Return the user's login for a registry, if there is one.

    Only this registry's entries are read, so a broken one for another is never in the way.
    """
    if login := _configured_login(registry):
        return login
    # The variable comes last: a CI runner's login may only pull, while the job logs in to push.
    return _stored_login(_config_in_variable(), registry, _CONFIG_VARIABLE)


def _configured_login(registry: str) -> Login | None:
    """Return the login from the helper that config.json names, or else from the file itself."""
    config = _config()
    setting = "credHelpers"
    helper = _entry(config.get(setting), registry)
    if helper is None:
        setting = "credsStore"
        helper = config.get(setting)
    # As in the command line, an empty helper means that this registry's login is in the file.
    if not helper:
        return _stored_login(config, registry, str(_config_file()))
    server = registry
    if registry == DOCKER_HUB:
        server = _DOCKER_HUB_LOGIN
    return _ask_helper(f"docker-credential-{helper}", server, setting)


def _stored_login(config: dict[str, Any], registry: str, where: str) -> Login | None:
    """Return the login in a config's `auths`. `where` names the config in an error."""
    entry = _entry(config.get("auths"), registry)
    if not isinstance(entry, dict):
        return None
    if entry.get("identitytoken"):
        return Login(_TOKEN_USER, str(entry["identitytoken"]))
    if entry.get("auth"):
        return _decoded_login(entry["auth"], registry, where)
    if entry.get("username"):
        return Login(str(entry["username"]), str(entry.get("password", "")))
    return None


def _decoded_login(encoded: str, registry: str, where: str) -> Login:
    try:
        username, secret = base64.b64decode(encoded).decode().split(":", 1)
    except (ValueError, TypeError):
        raise BadInput(
            f"{where}: the auths entry for {registry} is not base64 of user:password",
            hint=f"run `docker login {registry}`",
        ) from None
    return Login(username, secret)


def login_hint(registry: str) -> str:
    """Return the advice for a user whom a registry has refused."""
    if _entry(_config().get("credHelpers"), registry) == "":
        return (
            f"the credHelpers entry for {registry} in {_config_file()} is empty: "
            f"name a helper there, or run `docker login {registry}`"
        )
    return f"check the name, and run `docker login {registry}`"


def _entry(table: object, registry: str) -> Any:
    """Return a registry's value in a table whose keys are hosts or URLs, or None."""
    entries = _as_object(table)
    if registry in entries:
        return entries[registry]
    hosts = [registry]
    if registry == DOCKER_HUB:
        hosts += [DOCKER_HUB_API, "index.docker.io"]
    for key, value in entries.items():
        without_scheme = key.rpartition("://")[2]
        if without_scheme.partition("/")[0] in hosts:
            return value
    return None


def _ask_helper(program: str, server: str, setting: str) -> Login | None:
    """Ask a credential helper for a login. `setting` is the key of config.json that names it."""
    try:
        return _run_helper(program, server)
    except Unavailable as error:
        problem = error.message
    raise Unavailable(
        f"cannot get the login for {server}: {problem}",
        hint=f"mend or remove the {setting} entry in {_config_file()}",
    )


def _run_helper(program: str, server: str) -> Login | None:
    from imagebuilder.tools import process

    done = process.run([program, "get"], stdin=server.encode(), timeout=_HELPER_SECONDS)
    if done.status == 0:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            answer = json.loads(done.stdout)
            if not answer["Secret"]:
                return None
            return Login(answer["Username"], answer["Secret"])
    elif "credentials not found" in (done.text + done.stderr).lower():
        return None
    # Its output is not shown, as it may hold the secret.
    raise Unavailable(f"{program} gave no usable answer (exit status {done.status})")


def _config() -> dict[str, Any]:
    return _json_object(_config_file())


def _config_in_variable() -> dict[str, Any]:
    """Return the config in DOCKER_AUTH_CONFIG. One that is no JSON is ignored."""
    try:
        return _as_object(json.loads(os.environ.get(_CONFIG_VARIABLE, "")))
    except ValueError:
        return {}


def _json_object(path: Path) -> dict[str, Any]:
    """Read a JSON file. One that is absent or blank counts as an empty object."""
    if not os.path.exists(path):
        return {}
    text = read_text(path).strip()
    try:
        return _as_object(json.loads(text or "{}"))
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: {error.msg}", hint="mend Docker's settings file") from None


def _as_object(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {}
