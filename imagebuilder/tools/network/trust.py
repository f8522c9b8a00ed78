"""One answer to which servers are trusted, for downloads, registries, uv and git.

Each tool has a setting of its own for a private authority. Whichever of them the user has made counts for all, beside
the system's authorities and certifi's.
"""

from __future__ import annotations

import functools
import os
import re
import ssl
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from imagebuilder.common.errors import BadInput
from imagebuilder.model.index_settings import pip_settings

VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
# Debian's and Red Hat's. A Python that is not the system's may not know them.
_SYSTEM_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_insecure_hosts: set[str] = set()


def named_authorities() -> list[str]:
    """The files and folders that the user's settings name."""
    values = [pip_settings().get("cert", ""), *(os.environ.get(variable, "") for variable in VARIABLES)]
    paths = (os.path.expanduser(path) for value in values for path in value.split(os.pathsep) if path)
    return list(dict.fromkeys(paths))


def client_certificate() -> str | None:
    """The file with the certificate and key that the user shows to indexes."""
    named = os.environ.get("SSL_CLIENT_CERT") or pip_settings().get("client-cert")
    return os.path.abspath(os.path.expanduser(named)) if named else None


def context() -> ssl.SSLContext:
    """A new one, to which the caller may add."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.load_verify_locations(cadata=_all_authorities())
    return made


def show_client_certificate(to: ssl.SSLContext) -> None:
    if path := client_certificate():
        try:
            to.load_cert_chain(path, password="")
        except OSError as error:
            hint = "expected one PEM file with a certificate and its plain key"
            raise BadInput(f"cannot use the client certificate {path}: {error.strerror}", hint=hint) from None


def bundle(folder: Path) -> Path:
    """All of the authorities as one file in that folder, for another program."""
    path = folder.absolute() / "authorities.pem"
    path.write_text(_all_authorities())
    return path


def allow_insecure(hosts: Iterable[str]) -> None:
    """For the rest of this process, as pip's `trusted-host` and uv's `allow-insecure-host` ask."""
    _insecure_hosts.update(host.lower() for host in hosts)


def is_insecure(url: str) -> bool:
    address = urlsplit(url)
    return bool({address.hostname, f"{address.hostname}:{address.port or 443}"} & _insecure_hosts)


def hint() -> str:
    """For a certificate that was not accepted."""
    if empty := [path for path in named_authorities() if not _certificates_at(path)]:
        return f"your settings name {', '.join(empty)}, where no PEM certificate can be read"
    return "if it is from a private authority, name that one's PEM file in SSL_CERT_FILE, or as `cert` in pip.conf"


def _all_authorities() -> str:
    import certifi

    system = [ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_FILES]
    return _joined((*named_authorities(), *system, certifi.where()))


@functools.lru_cache(maxsize=4)
def _joined(paths: tuple[str, ...]) -> str:
    certificates = dict.fromkeys(certificate for path in paths for certificate in _certificates_at(path))
    judge = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return "".join(certificate for certificate in certificates if _can_load(judge, certificate))


def _certificates_at(path: str) -> list[str]:
    """Each laid out alike, since the same ones come from many files."""
    found = []
    for file in sorted(Path(path).glob("*")) if os.path.isdir(path) else [Path(path)]:
        try:
            bodies = _CERTIFICATE.findall(file.read_text(encoding="ascii", errors="replace"))
        except OSError:  # As OpenSSL does. If a server is then refused, the hint names the file.
            continue
        for body in bodies:
            lines = re.findall(".{1,64}", "".join(body.split()))
            found.append("\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----\n"]))
    return found


def _can_load(judge: ssl.SSLContext, certificate: str) -> bool:
    """One that is damaged would have a program refuse the whole bundle."""
    try:
        judge.load_verify_locations(cadata=certificate)
    except ssl.SSLError:
        return False
    return True
