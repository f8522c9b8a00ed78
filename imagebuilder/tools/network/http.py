"""Downloads that end whole or in an error, with bounded retries."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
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
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_per_thread = threading.local()


class Denied(Unavailable):
    """The other side wants a login, or refused ours."""


class RateLimited(Unavailable):
    """The other side kept answering 429."""


class Page(NamedTuple):
    url: str
    """After redirects."""
    content_type: str
    body: bytes


def timeout_seconds(default: float = 60) -> float:
    """How long the other side may stay silent."""
    text = os.environ.get("IMAGEBUILDER_TIMEOUT", "").strip()
    if not text:
        return default
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text) or not float(text):
        raise BadInput(f"IMAGEBUILDER_TIMEOUT is {text!r}", hint="give a number of seconds, such as 120")
    return float(text)


def stream(url: str, *, on_size: Callable[[int], None] | None = None) -> Iterator[bytes]:
    """The bytes as they are served, with no content decoding."""
    if url.lower().startswith("file:"):
        return _local_chunks(_local_path(url), on_size)
    return resumed(lambda headers: _get(url, headers), url, on_size)


def get_page(url: str, *, accept: str) -> Page:
    if url.lower().startswith("file:"):
        path = _local_path(url)
        path = path / "index.html" if path.is_dir() else path
        kind = "application/json" if path.suffix == ".json" else "text/html"
        return Page(path.as_uri(), kind, bounded(_local_chunks(path, None), MAX_PAGE_BYTES, url))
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
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise Unavailable(redact(f"{what} is larger than the limit of {limit // 2**20} MiB"))
    return bytes(body)


def send(session: requests.Session, method: str, url: str, **options: Any) -> requests.Response:
    """The last answer, whatever its status, its body unread. A body that cannot be sent again gets one attempt."""
    import requests

    data: Any = options.get("data")
    start = data.tell() if hasattr(data, "seek") else None
    attempts = ATTEMPTS if data is None or start is not None or isinstance(data, bytes | dict) else 1
    options.setdefault("timeout", timeout_seconds())
    attempt = 0
    while True:
        last, asked = attempt == attempts - 1, 0.0
        try:
            response = session.request(method, url, **{**options, "stream": True})
        except (requests.RequestException, ValueError) as error:
            passing = isinstance(error, requests.ConnectionError | requests.Timeout)
            message = redact(f"cannot reach {url}: {reason(error)}")
            if isinstance(error, requests.exceptions.SSLError):
                from imagebuilder.tools.network import trust

                raise Unavailable(message, hint=trust.hint()) from None
            if last or not passing:
                raise Unavailable(message, hint="check the address, the network and any proxy") from None
        else:
            asked = _retry_after(response)
            if last or response.status_code not in _PASSING_STATUSES or asked > _LONGEST_PAUSE_SECONDS:
                return response
            response.close()
        _pause(attempt, asked)
        attempt += 1
        if start is not None:
            data.seek(start)


def resumed(
    get: Callable[[dict[str, str]], requests.Response], what: str, on_size: Callable[[int], None] | None = None
) -> Iterator[bytes]:
    """The body that `get(headers)` answers with, asked for again from where it broke off while that gains."""
    import urllib3

    done, version, cause = 0, None, ""
    attempt = 0
    while attempt < ATTEMPTS:
        with get({"Accept-Encoding": "identity", **({"Range": f"bytes={done}-"} if done else {})}) as response:
            headers = response.headers
            part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
            position, length = (int(part[1]), part[2]) if part else (0, headers.get("Content-Length", ""))
            size = int(length) if length.isdecimal() else None
            seen = (size, headers.get("ETag") or headers.get("Last-Modified"))
            if position > done or (done and seen != version) or (response.status_code == 206 and not part):
                raise Unavailable(redact(f"{what} changed while it was being read"), hint="try again")
            if on_size and size is not None and version is None:
                on_size(size)
            version = seen
            try:
                for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                    position += len(chunk)
                    if position > done:  # A server that ignores Range starts over.
                        yield chunk[done - position :]
                        done, attempt = position, 0
                if size is None or done == size:
                    return
                cause = f"{done} of {size} bytes came"
            except (urllib3.exceptions.HTTPError, OSError) as error:
                cause = reason(error)
        _pause(attempt)
        attempt += 1
    raise Unavailable(redact(f"the download of {what} broke off: {cause}"), hint="try again")


def reason(error: BaseException) -> str:
    """The innermost cause, without the wrappers that requests and urllib3 put around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return "timed out (IMAGEBUILDER_TIMEOUT sets the limit in seconds)"
    return redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _get(url: str, headers: dict[str, str]) -> requests.Response:
    import requests

    from imagebuilder.tools.network.tls import Trusting

    if not hasattr(_per_thread, "session"):
        _per_thread.session = requests.Session()
        _per_thread.session.mount("https://", Trusting())
    response = send(_per_thread.session, "GET", url, headers=headers)
    if response.status_code in (200, 206):
        return response
    response.close()
    kinds = {404: NotFound, 410: NotFound, 401: Denied, 403: Denied, 429: RateLimited}
    raise kinds.get(response.status_code, Unavailable)(
        redact(f"{url} answered {response.status_code} {response.reason}")
    )


def _retry_after(response: requests.Response) -> float:
    import email.utils

    text = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    date = email.utils.parsedate_tz(text)
    return email.utils.mktime_tz(date) - time.time() if date else 0


def _pause(attempt: int, asked: float = 0) -> None:
    if attempt < ATTEMPTS - 1:
        time.sleep(max(asked, _FIRST_PAUSE_SECONDS * 2**attempt))


def _local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path, errors="surrogateescape")).absolute()


def _local_chunks(path: Path, on_size: Callable[[int], None] | None) -> Iterator[bytes]:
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
