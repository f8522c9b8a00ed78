"""Talking to the Docker engine, at the endpoint that the docker command line would use."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import BadInput, ImagebuilderError, Unavailable
from imagebuilder.tools.docker.config import config_folder, find_endpoint
from imagebuilder.tools.docker.engine_socket import Answer, ask_briefly, ask_socket
from imagebuilder.tools.network.http import reason, timeout_seconds

if TYPE_CHECKING:
    import docker

CHUNK_BYTES = 2**20
_DEFAULT_TIMEOUT_SECONDS = 120
# The engine says nothing while it copies or unpacks a whole image.
_BULK_TIMEOUT_FACTOR = 30


class Declined(Unavailable):
    """The engine answered with an error."""

    status: int
    cause: str
    """The engine's own words."""


class Connection:
    """The way to an engine. Nothing connects until the engine is first asked something."""

    def __init__(self) -> None:
        self._endpoint = find_endpoint()
        self.address = self._endpoint.address
        self.timeout = timeout_seconds(_DEFAULT_TIMEOUT_SECONDS)
        self.bulk_timeout = self.timeout * _BULK_TIMEOUT_FACTOR

    @property
    def socket_path(self) -> str | None:
        """The engine's Unix socket, if it is reached through one."""
        if self.address.startswith("unix://"):
            return self.address.removeprefix("unix://")
        return None

    @property
    def cli_env(self) -> dict[str, str | None]:
        """The variables that point the docker command line and buildx at this engine."""
        if self._endpoint.context:
            return {"DOCKER_HOST": None, "DOCKER_CONTEXT": self._endpoint.context}
        return {"DOCKER_HOST": self.address, "DOCKER_CONTEXT": None}

    @cached_property
    def api(self) -> docker.APIClient:
        """docker-py's client. Use it inside `call`, which translates its errors."""
        import docker

        with self.call("connect"):
            tls = self._tls_config()
            timeout: Any = self.timeout  # docker-py's types allow only whole seconds.
            over_ssh = self.address.startswith("ssh://")
            try:
                return docker.APIClient(self.address, "auto", timeout, tls, use_ssh_client=over_ssh, max_pool_size=32)
            except (ValueError, docker.errors.InvalidConfigFile):
                # docker-py decodes every login as it starts.
                raise BadInput(
                    f"{config_folder() / 'config.json'}: an auths entry is not base64 of user:password",
                    hint="remove it, or run `docker login` again",
                ) from None

    def _tls_config(self) -> docker.TLSConfig | bool:
        """Return the endpoint's TLS settings, or False if it uses none."""
        import docker

        folder = self._endpoint.certificates
        if not folder:
            return False
        verify: bool | str = self._endpoint.verify
        if verify and os.path.exists(folder / "ca.pem"):
            verify = str(folder / "ca.pem")
        client_cert = None
        if os.path.exists(folder / "cert.pem"):
            client_cert = (str(folder / "cert.pem"), str(folder / "key.pem"))
        return docker.TLSConfig(client_cert=client_cert, verify=verify)

    @contextlib.contextmanager
    def call(self, operation: str) -> Iterator[None]:
        """Turn a failure to talk to the engine into an error that names the operation and address."""
        try:
            yield
        except ImagebuilderError:
            raise
        except Exception as error:
            if not _is_engine_failure(error):
                raise
            # docker-py keeps the engine's own message there.
            if explanation := getattr(error, "explanation", None):
                raise self.error(operation, str(explanation)) from error
            hint = "is Docker running, and may you use it? `imagebuilder doctor` checks"
            raise self.error(operation, reason(error), hint) from error

    def ask(self, operation: str, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Make a short request, and return the JSON that it answers, or an empty object."""
        sent = b""
        if body is not None:
            sent = json.dumps(body).encode()
        with self.call(operation):
            status, answer = self._whole_answer(method, path, sent)
            if status >= 300:
                raise self._declined(operation, status, answer)
            if not answer and method != "GET":
                return {}
            # An answer that was cut short is no JSON, and so an error.
            return json.loads(answer)

    def ask_if_there(self, operation: str, method: str, path: str) -> Any:
        """Return what `ask` does, or None if the engine has no such thing."""
        try:
            return self.ask(operation, method, path)
        except Declined as error:
            if error.status != 404:
                raise
            return None

    def download(self, operation: str, path: str) -> Iterator[bytes]:
        """Stream the answer to a GET, for which the engine may take long."""
        with self.call(operation), self.open("GET", path, self.bulk_timeout) as answer:
            if answer.status != 200:
                raise self._declined(operation, answer.status, answer.read(CHUNK_BYTES))
            while chunk := answer.read(CHUNK_BYTES):
                yield chunk

    @contextlib.contextmanager
    def open(self, method: str, path: str, timeout: float, tar: Iterable[bytes] | None = None) -> Iterator[Answer]:
        """Make a request, and yield the answer as a stream."""
        if self.socket_path:
            with ask_socket(self.socket_path, method, path, timeout, tar) as answer:
                yield answer
        else:
            url = self.api.base_url + path
            headers = {"Accept-Encoding": "identity"}  # Or the engine compresses an archive.
            with self.api.request(method, url, data=tar, headers=headers, timeout=timeout, stream=True) as response:
                yield Answer(response.status_code, response.raw.read)

    def _whole_answer(self, method: str, path: str, body: bytes) -> tuple[int, bytes]:
        if self.socket_path:
            return ask_briefly(self.socket_path, method, path, self.timeout, body)
        headers = {"Content-Type": "application/json"}
        response = self.api.request(method, self.api.base_url + path, data=body, headers=headers, timeout=self.timeout)
        return response.status_code, response.content

    def _declined(self, operation: str, status: int, answer: bytes) -> Declined:
        cause = message_in(answer)
        error = self.error(operation, cause)
        declined = Declined(error.message, hint=error.hint)
        declined.status = status
        declined.cause = cause
        return declined

    def error(self, operation: str, cause: str, hint: str | None = None) -> Unavailable:
        """Return an error that names the engine, the operation and the cause."""
        if "no space left" in cause.lower():
            hint = "free some of the engine's disk"
        elif re.search(r"content digest \S+ not found", cause):
            # Docker 26's containerd store saves an index only if it has the engine's own platform.
            hint = "the engine has only a part of this image: read it as docker://NAME, or pull its platform's digest"
        return Unavailable(redact(f"the Docker engine at {self.address}: cannot {operation}: {cause}"), hint=hint)


def _is_engine_failure(error: Exception) -> bool:
    """Return whether an error comes from the engine or the way to it, and is no bug of ours."""
    if isinstance(error, OSError | json.JSONDecodeError):
        return True
    # These imports are slow, and the commonest failure, an engine that is down, needs none.
    from http.client import HTTPException

    from docker.credentials.errors import StoreError
    from docker.errors import DockerException, StreamParseError
    from docker.utils.socket import SocketError
    from urllib3.exceptions import HTTPError

    of_docker_py = (DockerException, StreamParseError, SocketError, StoreError)
    return isinstance(error, (*of_docker_py, HTTPError, HTTPException))


def message_in(body: bytes) -> str:
    """Return the reason that the engine gives in an answer or a progress record."""
    try:
        record = json.loads(body)
        for key in ("message", "error", "stream"):
            if record.get(key):
                return str(record[key]).strip()
        return str(record["errorDetail"]["message"]).strip()
    except (ValueError, KeyError, TypeError, AttributeError):
        return body.decode(errors="replace").strip()[:500] or "it gave no reason"
