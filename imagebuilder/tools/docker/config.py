"""The docker command line's own settings: which engine it talks to, and its logins."""

from __future__ import annotations

import base64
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
_GIVEN_CONFIG = "DOCKER_AUTH_CONFIG"


class Endpoint(NamedTuple):
    address: str
    context: str | None = None
    certificates: Path | None = None
    """The folder of ca.pem, cert.pem and key.pem, where TLS is on."""
    verify: bool = True


@dataclass(frozen=True)
class Login:
    username: str
    secret: str = field(repr=False)

    @property
    def is_identity_token(self) -> bool:
        return self.username == "<token>"


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def find_endpoint() -> Endpoint:
    """In the command line's order: DOCKER_HOST, DOCKER_CONTEXT, the current context, the default socket."""
    host = os.environ.get("DOCKER_HOST", "").strip()
    context = "" if host else os.environ.get("DOCKER_CONTEXT") or _config().get("currentContext")
    if context and context != "default":
        return _context_endpoint(str(context))
    address = (host if "://" in host else f"tcp://{host}") if host else _DEFAULT_ADDRESS
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    if address.startswith("tcp://") and (verify or os.environ.get("DOCKER_TLS")):
        return Endpoint(address, None, Path(os.environ.get("DOCKER_CERT_PATH") or config_folder()), verify)
    return Endpoint(address)


def find_login(registry: str) -> Login | None:
    """Only this registry's entries are looked at, so a broken one for another is never in the way."""
    return _configured_login(registry) or _stored_login(_given_config(), registry, _GIVEN_CONFIG)


def _configured_login(registry: str) -> Login | None:
    config = _config()
    server = _DOCKER_HUB_LOGIN if registry == DOCKER_HUB else registry
    helper = _entry(config.get("credHelpers"), registry)
    # As in the command line, an empty helper means: this registry's login is in the file itself.
    setting, helper = ("credsStore", config.get("credsStore")) if helper is None else ("credHelpers", helper)
    if helper:
        return _ask_helper(f"docker-credential-{helper}", server, setting)
    return _stored_login(config, registry, str(config_folder() / "config.json"))


def _stored_login(config: dict[str, Any], registry: str, where: str) -> Login | None:
    entry = _entry(config.get("auths"), registry)
    if not isinstance(entry, dict):
        return None
    if entry.get("identitytoken"):
        return Login("<token>", str(entry["identitytoken"]))
    if not entry.get("auth"):
        return Login(str(entry["username"]), str(entry.get("password", ""))) if entry.get("username") else None
    try:
        username, secret = base64.b64decode(entry["auth"]).decode().split(":", 1)
    except (ValueError, TypeError):
        raise BadInput(
            f"{where}: the auths entry for {registry} is not base64 of user:password",
            hint=f"run `docker login {registry}`",
        ) from None
    return Login(username, secret)


def login_hint(registry: str) -> str:
    if _entry(_config().get("credHelpers"), registry) == "":
        return (
            f"the credHelpers entry for {registry} in {config_folder() / 'config.json'} is empty: "
            f"name a helper there, or run `docker login {registry}`"
        )
    return f"check the name, and run `docker login {registry}`"


def _entry(table: object, registry: str) -> Any:
    hosts = (DOCKER_HUB, DOCKER_HUB_API, "index.docker.io") if registry == DOCKER_HUB else (registry,)
    entries = table if isinstance(table, dict) else {}
    found = (value for key, value in entries.items() if key.rpartition("://")[2].partition("/")[0] in hosts)
    return entries.get(registry, next(found, None))


def _ask_helper(program: str, server: str, setting: str) -> Login | None:
    from imagebuilder.tools import process

    try:
        finished = process.run([program, "get"], stdin=server.encode(), timeout=_HELPER_SECONDS)
        if finished.status and "credentials not found" in (finished.text + finished.stderr).lower():
            return None
        answer = {} if finished.status else json.loads(finished.stdout)
        return Login(answer["Username"], answer["Secret"]) if answer["Secret"] else None
    except Unavailable as error:
        problem = error.message
    except (ValueError, KeyError, TypeError):
        # Its output is not shown, as it may hold the secret.
        problem = f"{program} gave no usable answer (exit status {finished.status})"
    raise Unavailable(
        f"cannot get the login for {server}: {problem}",
        hint=f"mend or remove the {setting} entry in {config_folder() / 'config.json'}",
    )


def _context_endpoint(name: str) -> Endpoint:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    contexts = config_folder() / "contexts"
    try:
        docker = _json_object(contexts / "meta" / key / "meta.json")["Endpoints"]["docker"]
        address, verify = str(docker["Host"]), not docker.get("SkipTLSVerify")
    except (KeyError, TypeError):
        raise Unavailable(
            f"the Docker context {name!r} is not in {contexts}", hint="`docker context ls` shows those that are"
        ) from None
    certificates = contexts / "tls" / key / "docker"
    uses_tls = address.startswith("tcp://") and (certificates.is_dir() or not verify)
    return Endpoint(address, name, certificates if uses_tls else None, verify)


def _config() -> dict[str, Any]:
    return _json_object(config_folder() / "config.json")


def _given_config() -> dict[str, Any]:
    """It comes last, as a CI runner's may only pull while the job logs in to push. One that is no JSON is ignored."""
    try:
        value = json.loads(os.environ.get(_GIVEN_CONFIG, ""))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _json_object(path: Path) -> dict[str, Any]:
    text = read_text(path).strip() if os.path.exists(path) else ""
    try:
        value = json.loads(text or "{}")
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: {error.msg}", hint="mend Docker's settings file") from None
    return value if isinstance(value, dict) else {}
