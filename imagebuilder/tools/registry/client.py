"""One repository of an image registry, with Docker's logins and token flow."""

from __future__ import annotations

import base64
import ipaddress
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests

from imagebuilder.common.credentials import redact
from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import ImagebuilderError, NotFound, Unavailable
from imagebuilder.model.reference import DOCKER_HUB, DOCKER_HUB_API, Reference
from imagebuilder.tools.docker.config import Login, find_login, login_hint
from imagebuilder.tools.network import http
from imagebuilder.tools.registry.certificates import DockerCertificates

MAX_MANIFEST_BYTES = 4 * 2**20
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class Forbidden(http.Denied):
    """The registry knows who asks, and answers 403."""


class AgainstPolicy(Unavailable):
    """The manifest or tag exists, and a rule keeps it from being read or written.

    Harbor has such rules for images that are unsigned or not yet scanned, and for immutable tags.
    """


class UnsupportedType(Unavailable):
    """The registry takes no manifest of this media type."""


class FetchedManifest(NamedTuple):
    digest: str
    """Computed by us."""
    media_type: str
    body: bytes


class Registry:
    """`push` asks for tokens that may write; `scopes` adds others, such as where blobs are mounted from."""

    def __init__(self, reference: Reference, *, push: bool = False, scopes: Sequence[str] = ()) -> None:
        self.reference = reference
        self._host = DOCKER_HUB_API if reference.registry == DOCKER_HUB else reference.registry
        self._loopback = _is_loopback(f"//{self._host}")
        self._scheme = "http" if self._loopback else "https"
        self._scopes = [f"repository:{reference.repository}:{'pull,push' if push else 'pull'}", *scopes]
        self._authorization: str | None = None
        self._token_service: tuple[str, str | None] | None = None
        self._login_problem: ImagebuilderError | None = None
        self._session = requests.Session()
        self._session.trust_env = not self._loopback  # Like Docker: no proxy for loopback.
        self._session.mount("https://", DockerCertificates(reference.registry))

    def manifest(self, tag_or_digest: str) -> FetchedManifest:
        pinned = tag_or_digest.startswith("sha256:")
        what = f"{self.reference.name}{'@' if pinned else ':'}{tag_or_digest}"
        path, accept = f"manifests/{tag_or_digest}", {"Accept": ", ".join(MANIFEST_TYPES)}
        answers = []

        def get(headers: dict[str, str]) -> requests.Response:
            answers.append(self.checked(self.request("GET", path, headers={**headers, **accept}), what))
            return answers[-1]

        try:
            body = http.bounded(http.resumed(get, what), MAX_MANIFEST_BYTES, f"the manifest of {what}")
        except Forbidden as refusal:
            if pinned:
                raise
            raise self._meaning_of(refusal, tag_or_digest) from None
        if pinned and digest_of(body) != tag_or_digest:
            raise Unavailable(f"asked for {what}, the registry sent a manifest whose digest is {digest_of(body)}")
        return FetchedManifest(digest_of(body), answers[-1].headers.get("Content-Type", ""), body)

    def hides_from_plain_request(self, digest: str) -> bool:
        """Whether a request with no login and no Accept header is told that the manifest is not there."""
        url = f"{self._scheme}://{self._host}/v2/{self.reference.repository}/manifests/{digest}"
        with self._send("HEAD", url, None) as response:
            return response.status_code == 404

    def blob(self, digest: str) -> Iterator[bytes]:
        """The caller checks the hash."""
        what = f"blob {digest} of {self.reference.name}"
        return http.resumed(lambda more: self.checked(self.request("GET", f"blobs/{digest}", headers=more), what), what)

    def request(
        self, method: str, path: str, *, headers: Mapping[str, str] | None = None, **options: Any
    ) -> requests.Response:
        """Logged in and retried; see `checked`. `path` is below /v2/REPOSITORY/, or a Location that was answered."""
        data: Any = options.get("data")
        start = data.tell() if hasattr(data, "seek") else None
        repeatable = data is None or start is not None or isinstance(data, bytes)
        logged_in = False
        while True:
            url = urljoin(f"{self._scheme}://{self._host}/v2/{self.reference.repository}/", path)
            ours = self._is_ours(url)
            response = self._send(method, url, self._authorization if ours else None, headers=headers, **options)
            if not repeatable or not ours or not self._is_ours(response.url):
                return response
            if response.status_code == 400 and self._scheme == "http" and b"HTTPS" in response.content:
                self._scheme = "https"
            elif response.status_code == 401 and not logged_in:
                self._authorization, logged_in = self._log_in(response.headers.get("WWW-Authenticate", "")), True
            else:
                return response
            response.close()
            if start is not None:
                data.seek(start)

    def checked(self, response: requests.Response, what: str) -> requests.Response:
        """A missing image, a refused login and a rate limit are different errors."""
        status, registry = response.status_code, self.reference.registry
        if status < 300:
            return response
        answer = redact(f"{status} {_explanation(response)}")
        if status in (404, 410):
            raise NotFound(f"the registry does not have {what} ({answer})", hint="check the name; it may be gone")
        if status in (401, 403):
            kind = Forbidden if status == 403 else http.Denied
            refusal = kind(f"{registry} refused access to {what} ({answer})", hint=login_hint(registry))
            raise self._login_problem or refusal
        if status == 412:
            raise AgainstPolicy(
                f"a rule of {registry} stands against {what} ({answer})",
                hint="see its settings for signatures, scans and immutable tags",
            )
        if status == 415:
            raise UnsupportedType(f"{registry} does not take the media type of {what} ({answer})")
        if status == 429:
            raise http.RateLimited(
                f"the rate limit of {registry} was reached while asking for {what} ({answer})",
                hint=f"wait, run `docker login {registry}` for a higher limit, or set a mirror",
            )
        raise Unavailable(f"{registry} answered {answer} for {what}")

    def _meaning_of(self, refusal: Forbidden, tag: str) -> Unavailable:
        """Artifactory answers 403 for a tag that is not there. The list of tags tells that from a refusal."""
        with self.request("GET", "tags/list") as response:
            if response.status_code not in (200, 404):
                return refusal
            listed = _json_body(response, http.MAX_PAGE_BYTES).get("tags") or ()
        if tag in listed:
            return AgainstPolicy(refusal.message, hint=refusal.hint)
        return NotFound(f"the registry does not have {self.reference.name}:{tag}", hint="check the name")

    def _is_ours(self, url: str) -> bool:
        parts = urlsplit(url)
        same_host = parts.netloc.removesuffix(":443") == self._host.removesuffix(":443")
        return same_host and (parts.scheme == "https" or self._loopback)

    def _send(self, method: str, url: str, authorization: str | None, **options: Any) -> requests.Response:
        # Given as `auth`, since requests lets a netrc entry replace a plain header.
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if authorization:
                request.headers["Authorization"] = authorization
            return request

        return http.send(self._session, method, url, auth=authorize, **options)

    def _log_in(self, challenge: str) -> str | None:
        try:
            login = find_login(self.reference.registry)
        except ImagebuilderError as error:
            login, self._login_problem = None, error  # A public image needs none.
        if not challenge.lower().startswith("bearer"):
            return _basic(login)
        fields = {key.lower(): a or b for key, a, b in re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)}
        # The first one stays: once a token has expired, nvcr.io names a service that turns anonymous users away.
        realm, service = self._token_service = self._token_service or (fields.get("realm", ""), fields.get("service"))
        if not realm.startswith("https://") and not (self._loopback and _is_loopback(realm)):
            raise Unavailable(redact(f"{self._host} asks for a login at {realm!r}, which is not HTTPS"))
        scopes = list(dict.fromkeys([*self._scopes, *fields.get("scope", "").split()]))
        asked = {"service": service, "scope": scopes}
        if login and login.is_identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "imagebuilder"}
            response = self._send("POST", realm, None, data={**asked, **form, "scope": " ".join(scopes)})
        else:
            response = self._send("GET", realm, _basic(login), params=asked)
        if response.status_code in (404, 410):
            raise Unavailable(redact(f"the token service of {self._host}, {realm}, answered {response.status_code}"))
        answer = _json_body(self.checked(response, self.reference.name))
        token = answer.get("token") or answer.get("access_token")
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise Unavailable(f"the token service of {self._host} sent no token")
        return f"Bearer {token}"


def _basic(login: Login | None) -> str | None:
    return "Basic " + base64.b64encode(f"{login.username}:{login.secret}".encode()).decode() if login else None


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _json_body(response: requests.Response, limit: int = 2**20) -> dict[str, Any]:
    with response:
        try:
            value = json.loads(http.bounded(response.iter_content(2**16), limit, "the registry's answer"))
        except (ValueError, requests.RequestException):
            return {}
    return value if isinstance(value, dict) else {}


def _explanation(response: requests.Response) -> str:
    try:
        return str(_json_body(response)["errors"][0]["message"])[:300]
    except (LookupError, TypeError):
        return response.reason
