"""Having the engine pull an image."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import ImagebuilderError, NotFound, Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.model.reference import Reference
from imagebuilder.tools.docker.config import Login, find_login, login_hint
from imagebuilder.tools.docker.connection import message_in
from imagebuilder.tools.docker.engine import Engine
from imagebuilder.tools.docker.pull_watch import watched
from imagebuilder.tools.network.http import Denied, RateLimited


def pull(engine: Engine, reference: Reference, platform: str, task: Task) -> None:
    """Pull an image, and count the bytes that come on `task`."""
    import docker

    login = None
    login_problem = None
    try:
        login = find_login(reference.registry)
    except ImagebuilderError as error:
        login_problem = error  # It matters only if the registry wants a login.
    operation = f"pull {reference}"
    with engine.call(operation):
        start_pull = partial(
            engine.api.pull,
            reference.name,
            tag=reference.digest or reference.tag or "latest",
            stream=True,
            auth_config=_auth_config(login),
            decode=True,
            platform=platform,
        )
        try:
            failure = _follow_pull(watched(start_pull, engine.timeout, engine.bulk_timeout), task)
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
    if engine.inspect(str(pulled)) is None:
        raise engine.error(operation, "the pull ended, and the image is not there")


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
            return message_in(json.dumps(record).encode())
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
