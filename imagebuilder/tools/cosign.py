"""Signing with a key through cosign. No transparency log or other outside service is told or asked."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from imagebuilder.model.errors import BadInput, Unavailable
from imagebuilder.model.reference import Reference
from imagebuilder.tools import process

_TIMEOUT_SECONDS = 240
_UNSIGNED = re.compile(r"no signatures found|no matching (signatures|attestations)")
_BAD_KEY = re.compile(r"loading (public key|verifier)|reading key|decrypt|PEM", re.IGNORECASE)


def key_argument(key: str) -> str:
    """A file, or one of cosign's addresses such as env://NAME or awskms://…"""
    if "://" in key:
        return key
    if "-----BEGIN" in key:
        raise BadInput("expected the name of a key file, found a key", hint="for a key in a variable, write env://NAME")
    path = Path(key).expanduser().absolute()
    if not path.is_file():
        raise BadInput(f"there is no key file {path}", hint="`cosign generate-key-pair` makes a pair")
    return str(path)


def require_signing_key(key: str) -> None:
    """So that a wrong password shows before gigabytes are sent."""
    done = _cosign("public-key", "--key", key_argument(key))
    if done.status:
        kind = Unavailable if "://" in key and not key.startswith("env://") else BadInput
        raise kind(
            f"cosign cannot sign with {key}: {_cause(done)}",
            hint="name the private key, and put its password in COSIGN_PASSWORD",
        )


def sign(reference: Reference, key: str) -> None:
    """In the format that cosign 2 and 3 both read."""
    off = [f"--{flag}=false" for flag in ("use-signing-config", "new-bundle-format") if f"--{flag}" in _sign_help()]
    done = _cosign("sign", "--yes", "--key", key_argument(key), "--tlog-upload=false", *off, str(reference))
    if done.status:
        raise Unavailable(f"cosign could not sign {reference}: {_cause(done)}")


def why_not_signed(reference: Reference, key: str) -> str | None:
    """None if that key signed that digest. Raises if cosign could not find out."""
    assert reference.digest
    done = _cosign("verify", "--key", key_argument(key), "--insecure-ignore-tlog=true", str(reference))
    if done.status == 0:
        return None
    if found := _UNSIGNED.search(done.stderr):
        return "no signature" if found[0] == "no signatures found" else "no signature by that key"
    if _BAD_KEY.search(done.stderr) and "://" not in key:
        raise BadInput(f"cosign cannot verify with {key}: {_cause(done)}", hint="name the public key, cosign.pub")
    raise Unavailable(f"cosign could not check the signature of {reference}: {_cause(done)}")


@functools.cache
def _sign_help() -> str:
    done = _cosign("sign", "--help")
    return done.text + done.stderr


def _cosign(*arguments: str) -> process.Finished:
    return process.run(["cosign", *arguments], timeout=_TIMEOUT_SECONDS)


def _cause(done: process.Finished) -> str:
    lines = done.stderr.splitlines() or [f"exit status {done.status}"]
    return next((line for line in lines if line.startswith("Error: ")), lines[-1]).removeprefix("Error: ")
