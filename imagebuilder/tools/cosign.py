"""Signing with a key through cosign. No transparency log or other outside service is used."""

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
# cosign takes any option from a variable, and passes over one that it does not have. So these
# suit all its versions, and we need not ask which one is installed.
_WITHOUT_BUNDLES = {"COSIGN_NEW_BUNDLE_FORMAT": "false", "COSIGN_USE_SIGNING_CONFIG": "false"}
_WITH_BUNDLES = {"COSIGN_NEW_BUNDLE_FORMAT": "true"}


class _Signed(msgspec.Struct, rename="camel"):
    base64_signature: str


def key_argument(key: str) -> str:
    """Return a key as cosign takes it: a file's full path, or an address such as env://NAME."""
    if "://" in key:
        return key
    if "-----BEGIN" in key:
        raise BadInput("expected the name of a key file, found a key", hint="for a key in a variable, write env://NAME")
    path = Path(key).expanduser().absolute()
    if not path.is_file():
        raise BadInput(f"there is no key file {path}", hint="`cosign generate-key-pair` makes a pair")
    return str(path)


def public_key(key: str) -> str:
    """Return the public half of a private key, as PEM."""
    done = _cosign("public-key", "--key", key_argument(key))
    if done.status == 0:
        return done.text
    message = f"cosign cannot sign with {key}: {_cause(done)}"
    hint = "name the private key, and put its password in COSIGN_PASSWORD"
    is_in_a_key_service = "://" in key and not key.startswith("env://")
    if is_in_a_key_service:
        raise Unavailable(message, hint=hint)
    raise BadInput(message, hint=hint)


def sign(payload: bytes, key: str) -> str:
    """Return the signature of these bytes, in base64."""
    with tempfile.TemporaryDirectory() as folder:
        signed = Path(folder, "payload")
        answer = Path(folder, "answer")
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
    """Return whether the registry has a signature by that key under the digest's `.sig` tag."""
    env = {**_WITHOUT_BUNDLES, "IMAGEBUILDER_PUBLIC_KEY": public_pem}
    return _verify(reference, "env://IMAGEBUILDER_PUBLIC_KEY", env) is None


def why_not_signed(reference: Reference, key: str) -> str | None:
    """Return why a digest does not count as signed by a key, or None if it does.

    The signature may be under the digest's `.sig` tag or in a bundle. If cosign cannot find out,
    that is an error.
    """
    problem = _verify(reference, key, _WITHOUT_BUNDLES)
    if problem is None:
        return None
    # Where there are bundles, cosign looks at nothing else. So they come second, and only a yes
    # from them counts.
    if _run_verify(reference, key, _WITH_BUNDLES).status == 0:
        return None
    return problem


def _verify(reference: Reference, key: str, env: process.Environment) -> str | None:
    """Return what is wrong with a digest's signatures, or None if one is by that key."""
    done = _run_verify(reference, key, env)
    if done.status == 0:
        return None
    if found := _UNSIGNED.search(done.stderr):
        if found[0] == "no signatures found":
            return "no signature"
        return "no signature by that key"
    if _BAD_KEY.search(done.stderr) and "://" not in key:
        raise BadInput(f"cosign cannot verify with {key}: {_cause(done)}", hint="name the public key, cosign.pub")
    raise Unavailable(f"cosign could not check the signature of {reference}: {_cause(done)}")


def _run_verify(reference: Reference, key: str, env: process.Environment) -> process.Finished:
    assert reference.digest
    return _cosign("verify", "--key", key_argument(key), "--insecure-ignore-tlog=true", str(reference), env=env)


def _cosign(*arguments: str, env: process.Environment | None = None) -> process.Finished:
    return process.run(["cosign", *arguments], env=env, timeout=_TIMEOUT_SECONDS)


def _cause(done: process.Finished) -> str:
    """Return cosign's own line about an error, or else its last."""
    lines = done.stderr.splitlines()
    for line in lines:
        if line.startswith("Error: "):
            return line.removeprefix("Error: ")
    if lines:
        return lines[-1]
    return f"exit status {done.status}"
