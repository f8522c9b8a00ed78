"""Downloads that end whole or in an error, with bounded retries."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import BadInput, NotFound, Unavailable

if TYPE_CHECKING:
    import requests

ATTEMPTS = 4
MAX_PAGE_BYTES = 128 * 2**20
_CHUNK_BYTES = 2**18
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_per_thread = threading.local()


class Denied(Unavailable):
    """The other side wants a login, or refused ours."""


class RateLimited(Unavailable):
    """The other side kept answering 429."""


class Page(NamedTuple):
    """A small document that was read whole, such as an index's page."""

    url: str
    """After redirects."""
    content_type: str
    body: bytes


def timeout_seconds(default: float = 60) -> float:
    """Return how long the other side may stay silent: IMAGEBUILDER_TIMEOUT, or the default."""
    text = os.environ.get("IMAGEBUILDER_TIMEOUT", "").strip()
    if not text:
        return default
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text) or float(text) == 0:
        raise BadInput(f"IMAGEBUILDER_TIMEOUT is {text!r}", hint="give a number of seconds, such as 120")
    return float(text)


def stream(url: str, *, on_size: Callable[[int], None] | None = None) -> Generator[bytes, None, None]:
    """Yield a file's bytes as they are served, with no content decoding.

    `on_size` is told the file's size, if that is known beforehand.
    """
    if url.lower().startswith("file:"):
        return _local_chunks(_local_path(url), on_size)
    return resumed(lambda headers: _get(url, headers), url, on_size)


def get_page(url: str, *, accept: str) -> Page:
    """Return a whole page, decoded. One that breaks off is asked for again from its start."""
    if url.lower().startswith("file:"):
        return _local_page(url)
    import requests

    for attempt in range(ATTEMPTS):
        with _get(url, {"Accept": accept, "Accept-Encoding": "gzip"}) as response:
            try:
                body = bounded(response.iter_content(_CHUNK_BYTES), MAX_PAGE_BYTES, url)
                return Page(response.url, response.headers.get("Content-Type", ""), body)
            except requests.RequestException as error:
                cause = reason(error)
        _pause(attempt)
    raise Unavailable(redact(f"the answer from {url} broke off: {cause}"))


def bounded(chunks: Iterator[bytes], limit: int, what: str) -> bytes:
    """Join the chunks, and refuse them as soon as they pass `limit` bytes."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise Unavailable(redact(f"{what} is larger than the limit of {limit // 2**20} MiB"))
    return bytes(body)


def send(session: requests.Session, method: str, url: str, **options: Any) -> requests.Response:
    """Send a request, and again after a failure that may pass.

    Return the last answer, whatever its status, with its body unread. A `data` option must be
    something that can be sent again: bytes, a form, or a file that can seek.
    """
    # urllib3's Retry is no substitute: it logs addresses unredacted, reads a refusal's body to its
    # end, and fails on a Retry-After that it cannot parse.
    import requests

    options.setdefault("timeout", timeout_seconds())
    options["stream"] = True
    rewind = rewinder(options.get("data"))
    for attempt in range(ATTEMPTS):
        is_last = attempt == ATTEMPTS - 1
        try:
            response = session.request(method, url, **options)
        except (requests.RequestException, ValueError) as error:
            if is_last or not _is_temporary(error):
                raise _unreachable(url, error) from None
            _pause(attempt)
        else:
            asked_seconds = _retry_after(response)
            is_temporary = response.status_code in _TEMPORARY_STATUSES
            if is_last or not is_temporary or asked_seconds > _LONGEST_PAUSE_SECONDS:
                break
            response.close()
            _pause(attempt, asked_seconds)
        rewind()
    return response


def rewinder(body: Any) -> Callable[[], object]:
    """Return a function that moves a request's body, if it is a file, back to where it is now."""
    if not hasattr(body, "seek"):
        return lambda: None
    start = body.tell()
    return lambda: body.seek(start)


def _is_temporary(error: Exception) -> bool:
    import requests

    if isinstance(error, requests.exceptions.SSLError):  # A kind of ConnectionError.
        return False
    return isinstance(error, requests.ConnectionError | requests.Timeout)


def _unreachable(url: str, error: Exception) -> Unavailable:
    import requests

    from imagebuilder.tools.network import trust

    message = redact(f"cannot reach {url}: {reason(error)}")
    if isinstance(error, requests.exceptions.SSLError):
        return Unavailable(message, hint=trust.hint())
    return Unavailable(message, hint="check the address, the network and any proxy")


def resumed(
    get: Callable[[dict[str, str]], requests.Response], what: str, on_size: Callable[[int], None] | None = None
) -> Generator[bytes, None, None]:
    """Yield the body that `get(headers)` answers with, and ask for the rest if it breaks off.

    Only attempts in a row that bring no new bytes count towards the limit.
    """
    import urllib3

    received = 0
    known_version = None
    cause = ""
    attempt = 0
    while attempt < ATTEMPTS:
        with get(_headers_from(received)) as response:
            position, size = _start_and_size(response)
            version = (size, response.headers.get("ETag") or response.headers.get("Last-Modified"))
            has_changed = received > 0 and version != known_version
            if position is None or position > received or has_changed:
                raise Unavailable(redact(f"{what} changed while it was being read"), hint="try again")
            if on_size and size is not None and known_version is None:
                on_size(size)
            known_version = version
            try:
                for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                    position += len(chunk)
                    # A server that ignores Range starts over, so we may have these bytes already.
                    new_bytes = position - received
                    if new_bytes > 0:
                        yield chunk[-new_bytes:]
                        received = position
                        attempt = 0
                if size is None or received == size:
                    return
                cause = f"{received} of {size} bytes came"
            except (urllib3.exceptions.HTTPError, OSError) as error:
                cause = reason(error)
        _pause(attempt)
        attempt += 1
    raise Unavailable(redact(f"the download of {what} broke off: {cause}"), hint="try again")


def _headers_from(position: int) -> dict[str, str]:
    headers = {"Accept-Encoding": "identity"}
    if position:
        headers["Range"] = f"bytes={position}-"
    return headers


def _start_and_size(response: requests.Response) -> tuple[int | None, int | None]:
    """Return where in the file a body starts, and the file's size. None is for what is unknown."""
    if part := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", "")):
        return int(part[1]), int(part[2])
    if response.status_code == 206:  # A part, with no word on which.
        return None, None
    length = response.headers.get("Content-Length", "")
    if length.isdecimal():
        return 0, int(length)
    return 0, None


def reason(error: BaseException) -> str:
    """Return an error's innermost cause in words, without the wrappers of requests and urllib3."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return "timed out (IMAGEBUILDER_TIMEOUT sets the limit in seconds)"
    return redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _get(url: str, headers: dict[str, str]) -> requests.Response:
    """Return a successful answer to a GET, or raise the error for its status."""
    response = send(_session(), "GET", url, headers=headers)
    if response.status_code in (200, 206):
        return response
    response.close()
    error_types = {404: NotFound, 410: NotFound, 401: Denied, 403: Denied, 429: RateLimited}
    error_type = error_types.get(response.status_code, Unavailable)
    raise error_type(redact(f"{url} answered {response.status_code} {response.reason}"))


def _session() -> requests.Session:
    """Return this thread's session, which keeps its connections open between downloads."""
    import requests

    from imagebuilder.tools.network.tls import Trusting

    if not hasattr(_per_thread, "session"):
        _per_thread.session = requests.Session()
        _per_thread.session.mount("https://", Trusting())
    session: requests.Session = _per_thread.session
    return session


def _retry_after(response: requests.Response) -> float:
    """Return the seconds that the server asks us to wait, which it may give as a date."""
    import email.utils

    text = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if date := email.utils.parsedate_tz(text):
        return email.utils.mktime_tz(date) - time.time()
    return 0


def _pause(attempt: int, asked_seconds: float = 0) -> None:
    """Wait after a failed attempt, twice as long each time, unless it was the last."""
    if attempt < ATTEMPTS - 1:
        time.sleep(max(asked_seconds, _FIRST_PAUSE_SECONDS * 2**attempt))


def _local_page(url: str) -> Page:
    path = _local_path(url)
    if path.is_dir():
        path /= "index.html"
    body = bounded(_local_chunks(path, None), MAX_PAGE_BYTES, url)
    if path.suffix == ".json":
        return Page(path.as_uri(), "application/json", body)
    return Page(path.as_uri(), "text/html", body)


def _local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path, errors="surrogateescape")).absolute()


def _local_chunks(path: Path, on_size: Callable[[int], None] | None) -> Generator[bytes, None, None]:
    try:
        with path.open("rb") as file:
            if on_size:
                on_size(path.stat().st_size)
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"{path} does not exist") from None
    except OSError as error:
        raise Unavailable(f"cannot read {path}: {error.strerror}") from error
