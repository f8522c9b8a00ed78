"""Signing with a key through cosign. No transparency log or other outside service is told or asked."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import msgspec

from imagebuilder.common.errors import BadInput, Unavailable
from imagebuilder.model.reference import Reference
from imagebuilder.tools import process

_TIMEOUT_SECONDS = 240
_UNSIGNED = re.compile(r"no signatures found|no matching (signatures|attestations)")
_BAD_KEY = re.compile(r"loading (public key|verifier)|reading key|decrypt|PEM", re.IGNORECASE)
# cosign takes any option from a variable, and passes over one that it does not have. So all versions get the same.
_WITHOUT_BUNDLES = {"COSIGN_NEW_BUNDLE_FORMAT": "false", "COSIGN_USE_SIGNING_CONFIG": "false"}
_WITH_BUNDLES = {"COSIGN_NEW_BUNDLE_FORMAT": "true"}


class _Signed(msgspec.Struct, rename="camel"):
    base64_signature: str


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


def public_key(key: str) -> str:
    """The public half of a private key, as PEM."""
    done = _cosign("public-key", "--key", key_argument(key))
    if done.status:
        kind = Unavailable if "://" in key and not key.startswith("env://") else BadInput
        raise kind(
            f"cosign cannot sign with {key}: {_cause(done)}",
            hint="name the private key, and put its password in COSIGN_PASSWORD",
        )
    return done.text


def sign(payload: bytes, key: str) -> str:
    """The signature of these bytes, in base64."""
    with tempfile.TemporaryDirectory() as folder:
        signed, answer = Path(folder, "payload"), Path(folder, "answer")
        signed.write_bytes(payload)
        options = ["--yes", "--key", key_argument(key), "--tlog-upload=false", "--bundle", str(answer)]
        done = _cosign("sign-blob", *options, str(signed), env=_WITHOUT_BUNDLES)
        if done.status:
            raise Unavailable(f"cosign could not sign with {key}: {_cause(done)}")
        try:
            return msgspec.json.decode(answer.read_bytes(), type=_Signed).base64_signature
        except (OSError, msgspec.DecodeError) as error:
            raise Unavailable(f"cosign gave no signature: {error}", hint="use cosign 2 or 3") from None


def has_signature(reference: Reference, public_pem: str) -> bool:
    """Whether the registry has a signature by that key under the digest's `.sig` tag."""
    env = {**_WITHOUT_BUNDLES, "IMAGEBUILDER_PUBLIC_KEY": public_pem}
    return _verify(reference, "env://IMAGEBUILDER_PUBLIC_KEY", env) is None


def why_not_signed(reference: Reference, key: str) -> str | None:
    """None if that key signed that digest, under its `.sig` tag or in a bundle. Raises if cosign could not find out."""
    problem = _verify(reference, key, _WITHOUT_BUNDLES)
    if problem is None:
        return None
    # Where there are bundles, cosign looks at nothing else. So they come second, and can only say yes.
    in_bundle = _run_verify(reference, key, _WITH_BUNDLES).status == 0
    return None if in_bundle else problem


def _verify(reference: Reference, key: str, env: process.Environment) -> str | None:
    done = _run_verify(reference, key, env)
    if done.status == 0:
        return None
    if found := _UNSIGNED.search(done.stderr):
        return "no signature" if found[0] == "no signatures found" else "no signature by that key"
    if _BAD_KEY.search(done.stderr) and "://" not in key:
        raise BadInput(f"cosign cannot verify with {key}: {_cause(done)}", hint="name the public key, cosign.pub")
    raise Unavailable(f"cosign could not check the signature of {reference}: {_cause(done)}")


def _run_verify(reference: Reference, key: str, env: process.Environment) -> process.Finished:
    assert reference.digest
    return _cosign("verify", "--key", key_argument(key), "--insecure-ignore-tlog=true", str(reference), env=env)


def _cosign(*arguments: str, env: process.Environment | None = None) -> process.Finished:
    return process.run(["cosign", *arguments], env=env, timeout=_TIMEOUT_SECONDS)


def _cause(done: process.Finished) -> str:
    lines = done.stderr.splitlines() or [f"exit status {done.status}"]
    return next((line for line in lines if line.startswith("Error: ")), lines[-1]).removeprefix("Error: ")
