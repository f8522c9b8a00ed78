"""The Docker engine, at the endpoint that the docker command line would use."""

from __future__ import annotations

import contextlib
import json
import os
import re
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
from imagebuilder.tools.docker.attachment import STDERR, STDOUT, Attachment
from imagebuilder.tools.docker.config import Login, config_folder, find_endpoint, find_login, login_hint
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
# The statuses of a process that SIGKILL or SIGTERM ended.
_STOPPED_FROM_OUTSIDE = (137, 143)


class CannotRun(Unavailable):
    """The image is for another processor, and the engine has no emulator."""


class LoadRefused(Unavailable):
    """The engine answered, and would not take the archive."""


class Engine:
    """A Docker engine. Nothing connects to it until it is first asked something."""

    def __init__(self) -> None:
        self._endpoint = find_endpoint()
        self.address = self._endpoint.address
        self.timeout = timeout_seconds(_DEFAULT_TIMEOUT_SECONDS)
        self.bulk_timeout = self.timeout * _BULK_TIMEOUT_FACTOR
        self.absence: Unavailable | None = None
        """Why `reachable` has said no."""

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
                raise self._error(operation, str(explanation)) from error
            hint = "is Docker running, and may you use it? `imagebuilder doctor` checks"
            raise self._error(operation, reason(error), hint) from error

    def reachable(self) -> bool:
        """Return whether the engine answers. A no is kept, as it may have taken a whole timeout."""
        if self.absence:
            return False
        try:
            return bool(self._version)
        except Unavailable as error:
            self.absence = error
            return False

    @property
    def version(self) -> str:
        """Docker's version, such as 26.1.0."""
        return str(self._version.get("Version", ""))

    @property
    def platform(self) -> str:
        """The engine's own platform, such as linux/amd64."""
        return f"{self._version.get('Os')}/{self._version.get('Arch')}"

    @property
    def cpus(self) -> int:
        """The number of processors on the engine's machine."""
        return int(self.info.get("NCPU") or 1)

    @property
    def memory_bytes(self) -> int:
        """The memory of the engine's machine, or 0 if it does not say."""
        return int(self.info.get("MemTotal") or 0)

    @property
    def root_folder(self) -> str:
        """The folder in which the engine keeps its data, on its own machine."""
        return str(self.info.get("DockerRootDir", ""))

    @property
    def uses_containerd(self) -> bool:
        """Whether the engine keeps images in containerd's store, and not in the classic one."""
        driver_status = self.info.get("DriverStatus") or []
        return ["driver-type", "io.containerd.snapshotter.v1"] in driver_status

    @cached_property
    def info(self) -> dict[str, Any]:
        """The engine's settings, as `docker info` shows them."""
        return self._ask("read its settings", "GET", "/info") or {}

    def require_modern(self) -> None:
        """Refuse an engine that is too old to build with."""
        major = re.match(r"\d+", self.version)
        if major and int(major[0]) < OLDEST_VERSION:
            raise Unavailable(
                f"the engine at {self.address} is Docker {self.version}; building needs {OLDEST_VERSION} or newer",
                hint="upgrade Docker, or point DOCKER_HOST at a newer engine",
            )

    def inspect(self, name: str) -> dict[str, Any] | None:
        """Return what the engine knows about an image, or None if it has no such image."""
        return self._ask(f"inspect {name}", "GET", f"/images/{_quoted(name)}/json")

    def inspect_if_reachable(self, name: str) -> dict[str, Any] | None:
        """Return what `inspect` does, or None on a machine with no engine."""
        if self.absence:
            return None
        try:
            return self.inspect(name)
        except Unavailable:
            if self.reachable():
                raise
            return None

    def tag(self, engine_id: str, name: str) -> None:
        """Give an image a name."""
        reference = Reference.parse(name)
        query = f"repo={_quoted(reference.name)}&tag={reference.tag or 'latest'}"
        answer = self._ask(f"tag {name}", "POST", f"/images/{_quoted(engine_id)}/tag?{query}")
        if answer is None:
            raise NotFound(f"cannot tag {name}: the engine at {self.address} no longer has {engine_id}")

    def untag(self, name: str) -> None:
        """Remove a name, if it is there. As with `docker rmi`, the image goes with its last name."""
        self._ask(f"remove the tag {name}", "DELETE", f"/images/{_quoted(name)}?noprune=1")

    def save(self, engine_id: str) -> Iterator[bytes]:
        """Stream an image's archive, as `docker save` writes it."""
        return self.download(f"save {engine_id}", f"/images/{_quoted(engine_id)}/get")

    def download(self, operation: str, path: str) -> Iterator[bytes]:
        """Stream the answer to a GET, for which the engine may take long."""
        with self.call(operation), self._open("GET", path, self.bulk_timeout) as answer:
            if answer.status != 200:
                raise self._error(operation, _message(answer.read(_CHUNK_BYTES)))
            while chunk := answer.read(_CHUNK_BYTES):
                yield chunk

    def load(self, archive: Iterable[bytes]) -> None:
        """Load an image's archive, as `docker load` does."""
        operation = "load an image"
        path = "/images/load?quiet=1"
        with self.call(operation), self._open("POST", path, self.bulk_timeout, archive) as answer:
            body = answer.read(_CHUNK_BYTES)
        failure = _load_failure(answer.status, body)
        if failure is not None:
            raise LoadRefused(self._error(operation, _message(failure)).message)

    def pull(self, reference: Reference, platform: str, task: Task) -> None:
        """Pull an image, and count the bytes that come on `task`."""
        import docker

        from imagebuilder.tools.docker.pull_watch import watched

        login = None
        login_problem = None
        try:
            login = find_login(reference.registry)
        except ImagebuilderError as error:
            login_problem = error  # It matters only if the registry wants a login.
        operation = f"pull {reference}"
        with self.call(operation):
            start_pull = partial(
                self.api.pull,
                reference.name,
                tag=reference.digest or reference.tag or "latest",
                stream=True,
                auth_config=_auth_config(login),
                decode=True,
                platform=platform,
            )
            try:
                failure = _follow_pull(watched(start_pull, self.timeout, self.bulk_timeout), task)
            except docker.errors.APIError as error:
                raise _pull_error(reference, str(error.explanation), login_problem) from error
            except TimeoutError:
                raise Unavailable(
                    f"cannot pull {reference}: the download stalled (IMAGEBUILDER_TIMEOUT sets the limit in seconds)",
                    hint="check the network between the engine and the registry",
                ) from None
        if failure is not None:
            raise _pull_error(reference, failure, login_problem)
        pulled = reference
        if reference.digest:
            pulled = reference.at(reference.digest)
        if self.inspect(str(pulled)) is None:
            raise self._error(operation, "the pull ended, and the image is not there")

    @contextlib.contextmanager
    def container(self, engine_id: str, argv: Sequence[str], *, platform: str, **options: Any) -> Iterator[str]:
        """Create a container without starting it, yield its name, and remove it afterwards."""
        # Named by us, so that it can be removed even if the answer to `create` never comes.
        name = f"imagebuilder-{os.urandom(8).hex()}"
        api = self.api
        self._remove_abandoned()
        try:
            with self.call("create a container"):
                options |= {
                    "labels": {_MAKER_LABEL: reservations.this_process()},
                    "entrypoint": [""],
                    "use_config_proxy": False,
                    "healthcheck": {"Test": ["NONE"]},
                }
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

        Its input ends when this process does, however that happens. A program that may take long
        should stop then. `files` is a tar, which is unpacked at the container's root first.
        """
        options = {
            "host_config": {"NetworkMode": network, "LogConfig": {"Type": "none"}, "AutoRemove": True},
            "environment": dict(env or {}),
            "user": user,
            "stdin_open": True,
        }
        operation = f"run {argv[0]} in {engine_id[:19]}"
        with self.container(engine_id, argv, platform=platform, **options) as name, self.call(operation):
            if files:
                with files.open("rb") as tar:
                    self.api.put_archive(name, "/", tar)
            finished = self._run_created(name, timeout)
        if finished.status in _STOPPED_FROM_OUTSIDE:
            cause = f"its container was stopped, with status {finished.status}"
            hint = "did the engine restart, or run out of memory? Run the command again"
            raise self._error(operation, cause, hint)
        if finished.status and not finished.stdout and "exec format error" in finished.stderr:
            raise CannotRun(
                f"the engine at {self.address} is {self.platform}, and cannot run {argv[0]} of a {platform} image",
                hint="use an engine of that platform, or install an emulator (qemu-user-static)",
            )
        return finished

    def _run_created(self, container: str, timeout: float) -> Finished:
        """Run a container to its end. If its program cannot be started, the status is 127."""
        import docker

        from imagebuilder.tools.process import Finished

        try:
            status, stdout, stderr = self._run_attached(container, timeout)
        except docker.errors.APIError as error:
            if "exec" not in str(error.explanation):
                raise
            return Finished(127, b"", str(error.explanation))
        return Finished(status, stdout, redact(stderr.decode(errors="replace")).strip())

    def _run_attached(self, container: str, timeout: float) -> tuple[int, bytes, bytes]:
        """Start a container, and return its status, stdout and stderr once it is gone."""
        attachment = Attachment(self.api, container)
        output = {STDOUT: bytearray(), STDERR: bytearray()}
        read_to_the_end = threading.Event()

        def read() -> None:
            with contextlib.suppress(OSError, ValueError):
                for stream, data in attachment.output():
                    output[stream] += data
                read_to_the_end.set()

        reader = threading.Thread(target=read, daemon=True)
        with contextlib.closing(attachment):
            # Asked before the start, as a quick program's container would be gone too soon.
            with self._open("POST", f"/containers/{container}/wait?condition=removed", timeout) as ended:
                self.api.start(container)
                reader.start()
                answer = ended.read(_CHUNK_BYTES)
            reader.join(self.timeout)
            status = json.loads(answer).get("StatusCode")
            if status is None or not read_to_the_end.is_set():
                raise ConnectionError("the connection to its container broke off")
            return status, bytes(output[STDOUT]), bytes(output[STDERR])

    def _remove_abandoned(self) -> None:
        """Remove the containers of commands that have ended.

        One that was never started cannot notice that the command which made it was killed.
        """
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
        """Make a short request, and return the JSON object that it answers, or None for a 404."""
        with self.call(operation):
            status, body = self._whole_answer(method, path)
            if status == 404:
                return None
            if status >= 300:
                raise self._error(operation, _message(body))
            if not body and method != "GET":
                return {}
            # An answer that was cut short is no JSON, and so an error.
            value = json.loads(body)
        if not isinstance(value, dict):
            return {}
        return value

    def _whole_answer(self, method: str, path: str) -> tuple[int, bytes]:
        if self.address.startswith("unix://"):
            return ask_briefly(self.address.removeprefix("unix://"), method, path, self.timeout)
        with self._open(method, path, self.timeout) as answer:
            return answer.status, b"".join(iter(lambda: answer.read(_CHUNK_BYTES), b""))

    @contextlib.contextmanager
    def _open(self, method: str, path: str, timeout: float, body: Iterable[bytes] | None = None) -> Iterator[Answer]:
        """Make a request, and yield the answer as a stream."""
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


def _quoted(name: str) -> str:
    return quote(name, safe="/:@")


def _message(body: bytes) -> str:
    """Return the reason that the engine gives in an answer or a progress record."""
    try:
        record = json.loads(body)
        for key in ("message", "error", "stream"):
            if record.get(key):
                return str(record[key]).strip()
        return str(record["errorDetail"]["message"]).strip()
    except (ValueError, KeyError, TypeError, AttributeError):
        return body.decode(errors="replace").strip()[:500] or "it gave no reason"


def _load_failure(status: int, body: bytes) -> bytes | None:
    """Return the line of a load's answer that says why it failed, or None if it did not."""
    lines = body.splitlines() or [b""]
    if status != 200:
        return lines[0]
    for line in lines:
        # The containerd store reports an image that it could not unpack as mere progress.
        if re.search(rb'"error|"Error unp', line):
            return line
    return None


def _auth_config(login: Login | None) -> dict[str, str]:
    """Return a login in the form that the engine takes for a pull."""
    if login is None:
        return {}
    if login.is_identity_token:
        return {"identitytoken": login.secret}
    return {"username": login.username, "password": login.secret}


def _follow_pull(records: Iterable[dict[str, Any]], task: Task) -> str | None:
    """Count a pull's bytes on `task`. Return the engine's reason if the pull fails."""
    bytes_by_layer: dict[str | None, int] = {}
    for record in records:
        if "error" in record or "errorDetail" in record:
            return _message(json.dumps(record).encode())
        if record.get("status") == "Downloading":
            layer = record.get("id")
            detail = record.get("progressDetail") or {}
            current = detail.get("current", 0)
            task.advance(current - bytes_by_layer.get(layer, 0))
            bytes_by_layer[layer] = current
    return None


def _pull_error(reference: Reference, cause: str, login_problem: ImagebuilderError | None) -> ImagebuilderError:
    """Return the error for a failed pull. The engine passes on only the registry's words."""
    message = redact(f"cannot pull {reference}: {cause}")
    # The repository's own name may hold one of the words that are looked for.
    words = cause.lower().replace(reference.repository, "")
    if re.search(r"toomanyrequests|too many requests|rate limit", words):
        return RateLimited(message, hint=f"wait, run `docker login {reference.registry}`, or set a mirror")
    if re.search(r"unauthorized|denied|forbidden|authorization failed|no basic auth", words):
        return login_problem or Denied(message, hint=login_hint(reference.registry))
    if re.search(r"manifest unknown|not found|name unknown", words):
        return NotFound(message, hint="it is gone from the registry: set a mirror that has it, or lock another")
    return Unavailable(message)
