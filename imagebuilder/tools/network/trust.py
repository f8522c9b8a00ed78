"""One answer to which servers are trusted, for downloads, registries, uv and git.

Each tool has a setting of its own for a private authority. Whichever of them the user has made
counts for all, beside the system's authorities and certifi's.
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
    """Return the files and folders of authorities that the user's settings name."""
    values = [pip_settings().get("cert", "")]
    values += [os.environ.get(variable, "") for variable in VARIABLES]
    paths = []
    for value in values:
        paths += [os.path.expanduser(path) for path in value.split(os.pathsep) if path]
    return list(dict.fromkeys(paths))


def client_certificate() -> str | None:
    """Return the file with the certificate and key that the user shows to indexes."""
    named = os.environ.get("SSL_CLIENT_CERT") or pip_settings().get("client-cert")
    if not named:
        return None
    return os.path.abspath(os.path.expanduser(named))


def context() -> ssl.SSLContext:
    """Return a new TLS context that trusts all the authorities. The caller may add to it."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.load_verify_locations(cadata=_all_authorities())
    return made


def show_client_certificate(to: ssl.SSLContext) -> None:
    """Have a context present the user's client certificate, if there is one."""
    if path := client_certificate():
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            to.load_cert_chain(path, password="")
        except OSError as error:
            hint = "expected one PEM file with a certificate and its plain key"
            raise BadInput(f"cannot use the client certificate {path}: {error.strerror}", hint=hint) from None


def bundle(folder: Path) -> Path:
    """Write all the authorities into one file in a folder, for another program, and return it."""
    path = folder.absolute() / "authorities.pem"
    path.write_text(_all_authorities())
    return path


def allow_insecure(hosts: Iterable[str]) -> None:
    """Stop checking these hosts' certificates, for the rest of this process.

    That is what pip's `trusted-host` and uv's `allow-insecure-host` ask for.
    """
    _insecure_hosts.update(host.lower() for host in hosts)


def is_insecure(url: str) -> bool:
    """Return whether the user has waived the certificate check for this address."""
    address = urlsplit(url)
    host_and_port = f"{address.hostname}:{address.port or 443}"
    return address.hostname in _insecure_hosts or host_and_port in _insecure_hosts


def hint() -> str:
    """Return the advice for a server's certificate that was not accepted."""
    empty = [path for path in named_authorities() if not _certificates_at(path)]
    if empty:
        return f"your settings name {', '.join(empty)}, where no PEM certificate can be read"
    return "if it is from a private authority, name that one's PEM file in SSL_CERT_FILE, or as `cert` in pip.conf"


def _all_authorities() -> str:
    import certifi

    system = [ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_FILES]
    return _joined((*named_authorities(), *system, certifi.where()))


@functools.lru_cache(maxsize=4)
def _joined(paths: tuple[str, ...]) -> str:
    """Return the usable certificates at these paths as one PEM text, each of them once."""
    certificates = []
    for path in paths:
        certificates += _certificates_at(path)
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # One that is damaged would have a program refuse the whole bundle.
    return "".join(pem for pem in dict.fromkeys(certificates) if _can_load(trial, pem))


def _certificates_at(path: str) -> list[str]:
    """Return the certificates in a file, or in a folder's files."""
    files = [Path(path)]
    if os.path.isdir(path):
        files = sorted(Path(path).glob("*"))
    certificates = []
    for file in files:
        try:
            text = file.read_text(encoding="ascii", errors="replace")
        except OSError:  # As OpenSSL does. If a server is then refused, the hint names the file.
            continue
        certificates += [_as_pem(body) for body in _CERTIFICATE.findall(text)]
    return certificates


def _as_pem(body: str) -> str:
    """Lay a certificate out in one way, so that its copies in many files are equal."""
    lines = re.findall(".{1,64}", "".join(body.split()))
    return "\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----\n"])


def _can_load(trial: ssl.SSLContext, certificate: str) -> bool:
    try:
        trial.load_verify_locations(cadata=certificate)
    except ssl.SSLError:
        return False
    return True
