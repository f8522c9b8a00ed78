"""The Docker engine, at the endpoint that the docker command line would use."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import BadInput, ImagebuilderError, NotFound, Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.model.reference import Reference
from imagebuilder.tools.docker.config import config_folder, find_endpoint, find_login, login_hint
from imagebuilder.tools.docker.engine_socket import Answer, ask_briefly, ask_socket
from imagebuilder.tools.host import reservations
from imagebuilder.tools.network.http import Denied, RateLimited, reason, timeout_seconds

if TYPE_CHECKING:
    import docker

    from imagebuilder.tools.process import Finished

OLDEST_VERSION = 23
_DEFAULT_TIMEOUT_SECONDS = 120
# The engine says nothing while it copies or unpacks a whole image.
_BULK_TIMEOUT_FACTOR = 30
_CHUNK_BYTES = 2**20
_MAKER_LABEL = "dev.imagebuilder.maker"
_STOPPED_FROM_OUTSIDE = (137, 143)


class CannotRun(Unavailable):
    """The image is for another processor, and the engine has no emulator."""


class LoadRefused(Unavailable):
    """The engine answered, and would not take the archive."""


class Engine:
    def __init__(self) -> None:
        self._endpoint = find_endpoint()
        self.address = self._endpoint.address
        self.timeout = timeout_seconds(_DEFAULT_TIMEOUT_SECONDS)
        self.bulk_timeout = self.timeout * _BULK_TIMEOUT_FACTOR

    @property
    def cli_env(self) -> dict[str, str | None]:
        """Holds the docker command line and buildx to this endpoint."""
        if self._endpoint.context:
            return {"DOCKER_HOST": None, "DOCKER_CONTEXT": self._endpoint.context}
        return {"DOCKER_HOST": self.address, "DOCKER_CONTEXT": None}

    @cached_property
    def api(self) -> docker.APIClient:
        import docker

        with self.call("connect"):
            tls: docker.TLSConfig | bool = False
            if folder := self._endpoint.certificates:
                ca, cert, key = (str(folder / f"{name}.pem") for name in ("ca", "cert", "key"))
                verify = self._endpoint.verify and (ca if os.path.exists(ca) else True)
                tls = docker.TLSConfig(client_cert=(cert, key) if os.path.exists(cert) else None, verify=verify)
            timeout: Any = self.timeout
            ssh = self.address.startswith("ssh://")
            try:
                return docker.APIClient(self.address, "auto", timeout, tls, use_ssh_client=ssh, max_pool_size=32)
            except (ValueError, docker.errors.InvalidConfigFile):  # docker-py decodes every login as it starts.
                raise BadInput(
                    f"{config_folder() / 'config.json'}: an auths entry is not base64 of user:password",
                    hint="remove it, or run `docker login` again",
                ) from None

    @contextlib.contextmanager
    def call(self, operation: str) -> Iterator[None]:
        """Whatever goes wrong on the way to the engine becomes an error that names the operation and the address."""
        try:
            yield
        except Exception as error:
            library = type(error).__module__.partition(".")[0]
            if not isinstance(error, OSError) and library not in ("docker", "urllib3", "http", "json"):
                raise
            if explanation := getattr(error, "explanation", None):
                raise self._error(operation, str(explanation)) from error
            hint = "is Docker running, and may you use it? `imagebuilder doctor` checks"
            raise self._error(operation, reason(error), hint) from error

    def reachable(self) -> bool:
        try:
            return bool(self._version)
        except Unavailable:
            return False

    @property
    def version(self) -> str:
        return str(self._version.get("Version", ""))

    @property
    def platform(self) -> str:
        return f"{self._version.get('Os')}/{self._version.get('Arch')}"

    @property
    def cpus(self) -> int:
        return int(self.info.get("NCPU") or 1)

    @property
    def memory_bytes(self) -> int:
        return int(self.info.get("MemTotal") or 0)

    @property
    def root_folder(self) -> str:
        return str(self.info.get("DockerRootDir", ""))

    @property
    def uses_containerd(self) -> bool:
        return ["driver-type", "io.containerd.snapshotter.v1"] in (self.info.get("DriverStatus") or [])

    @cached_property
    def info(self) -> dict[str, Any]:
        return self._ask("read its settings", "GET", "/info") or {}

    def require_modern(self) -> None:
        major = re.match(r"\d+", self.version)
        if major and int(major[0]) < OLDEST_VERSION:
            raise Unavailable(
                f"the engine at {self.address} is Docker {self.version}; building needs {OLDEST_VERSION} or newer",
                hint="upgrade Docker, or point DOCKER_HOST at a newer engine",
            )

    def inspect(self, name: str) -> dict[str, Any] | None:
        return self._ask(f"inspect {name}", "GET", f"/images/{_quoted(name)}/json")

    def tag(self, engine_id: str, name: str) -> None:
        reference = Reference.parse(name)
        query = f"repo={_quoted(reference.name)}&tag={reference.tag or 'latest'}"
        if self._ask(f"tag {name}", "POST", f"/images/{_quoted(engine_id)}/tag?{query}") is None:
            raise NotFound(f"cannot tag {name}: the engine at {self.address} no longer has {engine_id}")

    def untag(self, name: str) -> None:
        """As with `docker rmi`, the image goes with its last name. A name that is not there is no error."""
        self._ask(f"remove the tag {name}", "DELETE", f"/images/{_quoted(name)}?noprune=1")

    def save(self, engine_id: str) -> Iterator[bytes]:
        return self.download(f"save {engine_id}", f"/images/{_quoted(engine_id)}/get")

    def download(self, operation: str, path: str) -> Iterator[bytes]:
        with self.call(operation), self._open("GET", path, self.bulk_timeout) as answer:
            if answer.status != 200:
                raise self._error(operation, _message(answer.read(_CHUNK_BYTES)))
            while chunk := answer.read(_CHUNK_BYTES):
                yield chunk

    def load(self, archive: Iterable[bytes]) -> None:
        with self.call("load an image"), self._open("POST", "/images/load?quiet=1", self.bulk_timeout, archive) as got:
            body = got.read(_CHUNK_BYTES)
        # The containerd store reports an image that it could not unpack as mere progress.
        failures = [line for line in body.splitlines() if got.status != 200 or re.search(rb'"error|"Error unp', line)]
        if failures or got.status != 200:
            raise LoadRefused(self._error("load an image", _message(b"".join(failures[:1]))).message)

    def pull(self, reference: Reference, platform: str, task: Task) -> None:
        import docker

        from imagebuilder.tools.docker.pull_watch import watched

        try:
            login, no_login = find_login(reference.registry), None
        except ImagebuilderError as error:
            login, no_login = None, error  # It matters only if the registry wants one.
        auth = {}
        if login:
            auth = {"username": login.username, "password": login.secret}
            auth = {"identitytoken": login.secret} if login.is_identity_token else auth
        version = reference.digest or reference.tag or "latest"
        done: dict[str | None, int] = {}
        with self.call(f"pull {reference}"):
            pull = partial(self.api.pull, reference.name, version, True, auth, True, platform)
            try:
                for record in watched(pull, self.timeout, self.bulk_timeout):
                    if "error" in record or "errorDetail" in record:
                        raise _pull_error(reference, _message(json.dumps(record).encode()), no_login)
                    if record.get("status") == "Downloading":
                        current = (record.get("progressDetail") or {}).get("current", 0)
                        task.advance(current - done.get(record.get("id"), 0))
                        done[record.get("id")] = current
            except docker.errors.APIError as error:
                raise _pull_error(reference, str(error.explanation), no_login) from error
            except TimeoutError:
                raise Unavailable(
                    f"cannot pull {reference}: the download stalled (IMAGEBUILDER_TIMEOUT sets the limit in seconds)",
                    hint="check the network between the engine and the registry",
                ) from None
        if self.inspect(str(reference.at(reference.digest) if reference.digest else reference)) is None:
            raise self._error(f"pull {reference}", "the pull ended, and the image is not there")

    @contextlib.contextmanager
    def container(self, engine_id: str, argv: Sequence[str], *, platform: str, **options: Any) -> Iterator[str]:
        """The name of a container that is created, not started, and removed afterwards."""
        # Named by us, so that it can be removed even if the answer to `create` never comes.
        name, api = f"imagebuilder-{os.urandom(8).hex()}", self.api
        self._remove_abandoned()
        try:
            with self.call("create a container"):
                options["labels"] = {_MAKER_LABEL: reservations.this_process()}
                options |= {"entrypoint": [""], "use_config_proxy": False, "healthcheck": {"Test": ["NONE"]}}
                api.create_container(engine_id, list(argv), name=name, platform=platform, **options)
            yield name
        finally:
            self._remove(name)

    def run_captured(
        self,
        engine_id: str,
        argv: Sequence[str],
        *,
        platform: str,
        network: str = "none",
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        files: Path | None = None,
        timeout: float,
    ) -> Finished:
        """Run one program in an image, to its end. One that cannot be started gives status 127.

        Its input ends when this process does, however that happens. A program that may take long should stop then.
        `files` is a tar, which is unpacked at the container's root first.
        """
        import docker

        from imagebuilder.tools.process import Finished

        host = {"NetworkMode": network, "LogConfig": {"Type": "none"}, "AutoRemove": True}
        options = {"host_config": host, "environment": dict(env or {}), "user": user, "stdin_open": True}
        operation = f"run {argv[0]} in {engine_id[:19]}"
        with self.container(engine_id, argv, platform=platform, **options) as name, self.call(operation):
            if files:
                with files.open("rb") as tar:
                    self.api.put_archive(name, "/", tar)
            try:
                status, output, errors = self._run_attached(name, timeout)
            except docker.errors.APIError as error:
                if "exec" not in str(error.explanation):
                    raise
                finished = Finished(127, b"", str(error.explanation))
            else:
                finished = Finished(status, output, redact(errors.decode(errors="replace")).strip())
        if finished.status in _STOPPED_FROM_OUTSIDE:
            cause = f"its container was stopped, with status {finished.status}"
            raise self._error(operation, cause, "did the engine restart, or run out of memory? Run the command again")
        if finished.status and not finished.stdout and "exec format error" in finished.stderr:
            raise CannotRun(
                f"the engine at {self.address} is {self.platform}, and cannot run {argv[0]} of a {platform} image",
                hint="use an engine of that platform, or install an emulator (qemu-user-static)",
            )
        return finished

    def _run_attached(self, container: str, timeout: float) -> tuple[int, bytes, bytes]:
        """The status, stdout and stderr."""
        from docker.utils.socket import STDERR, STDOUT, frames_iter

        stream: Any = self.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        connection = getattr(stream, "_sock", stream)
        output, whole = {STDOUT: bytearray(), STDERR: bytearray()}, threading.Event()

        def read() -> None:
            with contextlib.suppress(OSError, ValueError):
                for number, data in frames_iter(stream, False):  # type: ignore[no-untyped-call]
                    output[number] += data
                whole.set()

        reader = threading.Thread(target=read, daemon=True)
        try:
            # Asked before the start, as a quick program's container would be gone before the question came.
            with self._open("POST", f"/containers/{container}/wait?condition=removed", timeout) as ended:
                self.api.start(container)
                reader.start()
                answer = ended.read(_CHUNK_BYTES)
            reader.join(self.timeout)
            status = json.loads(answer).get("StatusCode")
            if status is None or not whole.is_set():
                raise ConnectionError("the connection to its container broke off")
            return status, bytes(output[STDOUT]), bytes(output[STDERR])
        finally:
            with contextlib.suppress(OSError, AttributeError):  # An ssh connection has no `shutdown`.
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _remove_abandoned(self) -> None:
        """A container that was never started cannot notice that the command which made it was killed."""
        with contextlib.suppress(Unavailable), self.call("list containers"):
            for found in self.api.containers(all=True, filters={"label": _MAKER_LABEL}):
                if reservations.has_ended(found["Labels"][_MAKER_LABEL]):
                    self._remove(found["Id"])

    def _remove(self, container: str) -> None:
        with contextlib.suppress(Unavailable):
            self._ask("remove a container", "DELETE", f"/containers/{container}?force=1&v=1")

    @cached_property
    def _version(self) -> dict[str, Any]:
        return self._ask("ask for its version", "GET", "/version") or {}

    def _ask(self, operation: str, method: str, path: str) -> dict[str, Any] | None:
        """None for 404."""
        with self.call(operation):
            status, body = self._whole_answer(method, path)
            if status == 404:
                return None
            if status >= 300:
                raise self._error(operation, _message(body))
            # An answer that was cut short is no JSON, and so an error.
            value = json.loads(body if body or method == "GET" else b"{}")
        return value if isinstance(value, dict) else {}

    def _whole_answer(self, method: str, path: str) -> tuple[int, bytes]:
        if self.address.startswith("unix://"):
            return ask_briefly(self.address.removeprefix("unix://"), method, path, self.timeout)
        with self._open(method, path, self.timeout) as answer:
            return answer.status, b"".join(iter(lambda: answer.read(_CHUNK_BYTES), b""))

    @contextlib.contextmanager
    def _open(self, method: str, path: str, timeout: float, body: Iterable[bytes] | None = None) -> Iterator[Answer]:
        if self.address.startswith("unix://"):
            with ask_socket(self.address.removeprefix("unix://"), method, path, timeout, body) as answer:
                yield answer
        else:
            url = self.api.base_url + path
            with self.api.request(method, url, data=body, timeout=timeout, stream=True) as response:
                yield Answer(response.status_code, response.raw.read)

    def _error(self, operation: str, cause: str, hint: str | None = None) -> Unavailable:
        if "no space left" in cause.lower():
            hint = "free some of the engine's disk"
        elif re.search(r"content digest \S+ not found", cause):
            # Docker 26's containerd store saves an index only if it has the engine's own platform.
            hint = "the engine has only a part of this image: read it as docker://NAME, or pull its platform's digest"
        return Unavailable(redact(f"the Docker engine at {self.address}: cannot {operation}: {cause}"), hint=hint)


def _quoted(name: str) -> str:
    return quote(name, safe="/:@")


def _message(body: bytes) -> str:
    try:
        record = json.loads(body)
        return str(
            record.get("message") or record.get("error") or record.get("stream") or record["errorDetail"]["message"]
        ).strip()
    except (ValueError, KeyError, TypeError, AttributeError):
        return body.decode(errors="replace").strip()[:500] or "it gave no reason"


def _pull_error(reference: Reference, cause: str, no_login: ImagebuilderError | None) -> ImagebuilderError:
    message = redact(f"cannot pull {reference}: {cause}")
    words = cause.lower().replace(reference.repository, "")
    if re.search(r"toomanyrequests|too many requests|rate limit", words):
        return RateLimited(message, hint=f"wait, run `docker login {reference.registry}`, or set a mirror")
    if re.search(r"unauthorized|denied|forbidden|authorization failed|no basic auth", words):
        return no_login or Denied(message, hint=login_hint(reference.registry))
    if re.search(r"manifest unknown|not found|name unknown", words):
        return NotFound(message, hint="it is gone from the registry: set a mirror that has it, or lock another")
    return Unavailable(message)
