"""One repository of an image registry, with Docker's logins and token flow."""

from __future__ import annotations

import base64
import ipaddress
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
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
Logins = Callable[[str], Login | None]
"""Returns the user's login for a registry, if there is one."""


class Forbidden(http.Denied):
    """The registry knows who asks, and answers 403."""


class AgainstPolicy(Unavailable):
    """The manifest or tag exists, and a rule keeps it from being read or written.

    Harbor has such rules for images that are unsigned or not yet scanned, and for immutable tags.
    """


class UnsupportedType(Unavailable):
    """The registry takes no manifest of this media type."""


class FetchedManifest(NamedTuple):
    """A manifest or an index, byte for byte as the registry sent it."""

    digest: str
    """Computed by us."""
    media_type: str
    body: bytes


class Registry:
    """A client for one repository of a registry.

    `push` asks for tokens that may write. `scopes` adds other rights, such as to read where blobs
    are mounted from.
    """

    def __init__(
        self, reference: Reference, *, push: bool = False, scopes: Sequence[str] = (), logins: Logins = find_login
    ) -> None:
        self._logins = logins
        self.reference = reference
        self._host = reference.registry
        if reference.registry == DOCKER_HUB:
            self._host = DOCKER_HUB_API
        self._loopback = _is_loopback(f"//{self._host}")
        # Loopback is tried with plain HTTP first. `request` changes to HTTPS if it is told to.
        self._scheme = "http" if self._loopback else "https"
        actions = "pull,push" if push else "pull"
        self._scopes = [f"repository:{reference.repository}:{actions}", *scopes]
        self._authorization: str | None = None
        self._token_service: tuple[str, str | None] | None = None
        self._login_problem: ImagebuilderError | None = None
        self._session = requests.Session()
        self._session.trust_env = not self._loopback  # Like Docker: no proxy for loopback.
        self._session.mount("https://", DockerCertificates(reference.registry))

    def manifest(self, tag_or_digest: str) -> FetchedManifest:
        """Fetch a manifest or an index. One that is asked for by digest must have that digest."""
        what = self._full_name(tag_or_digest)
        try:
            fetched = self._fetch_manifest(tag_or_digest, what)
        except Forbidden as refusal:
            if _is_digest(tag_or_digest):
                raise
            raise self._meaning_of(refusal, tag_or_digest) from None
        if _is_digest(tag_or_digest) and fetched.digest != tag_or_digest:
            raise Unavailable(f"asked for {what}, the registry sent a manifest whose digest is {fetched.digest}")
        return fetched

    def _fetch_manifest(self, tag_or_digest: str, what: str) -> FetchedManifest:
        media_type = ""

        def get(headers: dict[str, str]) -> requests.Response:
            nonlocal media_type
            headers = {**headers, "Accept": ", ".join(MANIFEST_TYPES)}
            response = self.request("GET", f"manifests/{tag_or_digest}", headers=headers)
            media_type = response.headers.get("Content-Type", "")
            return self.checked(response, what)

        body = http.bounded(http.resumed(get, what), MAX_MANIFEST_BYTES, f"the manifest of {what}")
        return FetchedManifest(digest_of(body), media_type, body)

    def hides_from_plain_request(self, digest: str) -> bool:
        """Return whether a request with no login and no Accept header gets a 404 for a manifest."""
        with self._send("HEAD", f"{self._base_url}manifests/{digest}", None) as response:
            return response.status_code == 404

    def blob(self, digest: str) -> Iterator[bytes]:
        """Stream a blob. The caller must check its hash."""
        what = f"blob {digest} of {self.reference.name}"

        def get(headers: dict[str, str]) -> requests.Response:
            return self.checked(self.request("GET", f"blobs/{digest}", headers=headers), what)

        return http.resumed(get, what)

    def request(
        self, method: str, path: str, *, headers: Mapping[str, str] | None = None, **options: Any
    ) -> requests.Response:
        """Send a request, logging in if the registry asks. Pass the answer to `checked`.

        `path` is below /v2/REPOSITORY/, or a Location that the registry answered with.
        """
        rewind = http.rewinder(options.get("data"))
        logged_in = False
        while True:
            url = urljoin(self._base_url, path)
            # Another host gets no login, and its refusals are not the registry's.
            if not self._is_ours(url):
                return self._send(method, url, None, headers=headers, **options)
            response = self._send(method, url, self._authorization, headers=headers, **options)
            if not self._is_ours(response.url):
                return response
            if response.status_code == 400 and self._scheme == "http" and b"HTTPS" in response.content:
                self._scheme = "https"
            elif response.status_code == 401 and not logged_in:
                self._authorization = self._log_in(response.headers.get("WWW-Authenticate", ""))
                logged_in = True
            else:
                return response
            response.close()
            rewind()

    def checked(self, response: requests.Response, what: str) -> requests.Response:
        """Return a successful response, and raise the error that fits any other."""
        status = response.status_code
        registry = self.reference.registry
        if status < 300:
            return response
        answer = redact(f"{status} {_explanation(response)}")
        if status in (404, 410):
            raise NotFound(f"the registry does not have {what} ({answer})", hint="check the name; it may be gone")
        if status in (401, 403):
            error_type = Forbidden if status == 403 else http.Denied
            refusal = error_type(f"{registry} refused access to {what} ({answer})", hint=login_hint(registry))
            # If we could not read the user's login, that is the real cause.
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
        """Return the error that a 403 for a tag stands for.

        Artifactory answers 403 for a tag that is not there. The list of tags tells that from a
        refusal.
        """
        with self.request("GET", "tags/list") as response:
            if response.status_code not in (200, 404):
                return refusal
            listed = _json_body(response, http.MAX_PAGE_BYTES).get("tags") or ()
        if tag in listed:
            return AgainstPolicy(refusal.message, hint=refusal.hint)
        return NotFound(f"the registry does not have {self.reference.name}:{tag}", hint="check the name")

    @property
    def _base_url(self) -> str:
        return f"{self._scheme}://{self._host}/v2/{self.reference.repository}/"

    def _full_name(self, tag_or_digest: str) -> str:
        if _is_digest(tag_or_digest):
            return f"{self.reference.name}@{tag_or_digest}"
        return f"{self.reference.name}:{tag_or_digest}"

    def _is_ours(self, url: str) -> bool:
        """Return whether an address is the registry's own, and safe to send the login to."""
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
        """Return the Authorization header that answers a WWW-Authenticate challenge."""
        login = None
        try:
            login = self._logins(self.reference.registry)
        except ImagebuilderError as error:
            self._login_problem = error  # A public image needs no login.
        if not challenge.lower().startswith("bearer"):
            return _basic(login)
        fields = _challenge_fields(challenge)
        # The first service stays: once a token has expired, nvcr.io names one that turns anonymous
        # users away.
        if self._token_service is None:
            self._token_service = (fields.get("realm", ""), fields.get("service"))
        realm, service = self._token_service
        scopes = list(dict.fromkeys([*self._scopes, *fields.get("scope", "").split()]))
        return f"Bearer {self._fetch_token(realm, service, scopes, login)}"

    def _fetch_token(self, realm: str, service: str | None, scopes: list[str], login: Login | None) -> str:
        """Ask the token service at the address `realm` for a token."""
        stays_on_this_machine = self._loopback and _is_loopback(realm)
        if not realm.startswith("https://") and not stays_on_this_machine:
            raise Unavailable(redact(f"{self._host} asks for a login at {realm!r}, which is not HTTPS"))
        if login and login.is_identity_token:
            form = {
                "service": service,
                "scope": " ".join(scopes),
                "grant_type": "refresh_token",
                "refresh_token": login.secret,
                "client_id": "imagebuilder",
            }
            response = self._send("POST", realm, None, data=form)
        else:
            response = self._send("GET", realm, _basic(login), params={"service": service, "scope": scopes})
        # `checked` would take these for an image that is gone.
        if response.status_code in (404, 410):
            raise Unavailable(redact(f"the token service of {self._host}, {realm}, answered {response.status_code}"))
        answer = _json_body(self.checked(response, self.reference.name))
        token = answer.get("token") or answer.get("access_token")
        # It goes into a header, so it must be printable ASCII.
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise Unavailable(f"the token service of {self._host} sent no token")
        return token


def _is_digest(tag_or_digest: str) -> bool:
    return tag_or_digest.startswith("sha256:")


def _challenge_fields(challenge: str) -> dict[str, str]:
    fields = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)
    return {key.lower(): quoted or bare for key, quoted, bare in fields}


def _basic(login: Login | None) -> str | None:
    """Return the Authorization header that carries a login itself."""
    if login is None:
        return None
    pair = f"{login.username}:{login.secret}"
    return "Basic " + base64.b64encode(pair.encode()).decode()


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _json_body(response: requests.Response, limit: int = 2**20) -> dict[str, Any]:
    """Return a response's JSON object, or an empty one if the body is anything else."""
    with response:
        try:
            value = json.loads(http.bounded(response.iter_content(2**16), limit, "the registry's answer"))
        except (ValueError, requests.RequestException):
            return {}
    if not isinstance(value, dict):
        return {}
    return value


def _explanation(response: requests.Response) -> str:
    """Return the registry's own words for an error, or else the status's name."""
    try:
        return str(_json_body(response)["errors"][0]["message"])[:300]
    except (LookupError, TypeError):
        return response.reason
