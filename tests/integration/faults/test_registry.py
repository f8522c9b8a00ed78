"""A registry that answers 401, 429 or 500: to us, or only to the engine as it pulls."""

import pytest

from tests.integration.faults.aftermath import assert_could_not_find_out
from tests.integration.faults.world import COMMANDS, cases
from tests.support.registry_front import tags_of

CAUSES = {401: r"\b401\b|no basic auth|unauthorized", 429: r"\b429\b|toomanyrequests", 500: r"\b500\b"}
REFUSED = {
    "everything": lambda method, path, headers: True,
    "blobs": lambda method, path, headers: "/blobs/" in path,
    "the engine": lambda method, path, headers: headers["User-Agent"].startswith("docker") and "/manifests/" in path,
    "uploads": lambda method, path, headers: method == "PUT" and "/blobs/" in path,
    "the last tag": lambda method, path, headers: method == "PUT" and path.endswith("/manifests/good"),
}
PLACES = [
    *((command, "everything") for command in COMMANDS if command != "refuse"),
    *((command, "blobs") for command in ("lock", "refuse")),
    *((command, "the engine") for command in ("fetch", "build", "run")),
    ("push", "uploads"),
    ("push", "the last tag"),
]
EVERY = [(*place, status) for place in PLACES for status in CAUSES]


@pytest.mark.parametrize(("command", "what", "status"), cases(EVERY, [("fetch", "the engine", 429)]))
def test_a_refusal_is_no_verdict(request, make_world, command, what, status):
    # The engine keeps the manifest of a pull that another test killed, and then would not ask for it.
    world = make_world() if what == "the engine" else request.getfixturevalue("world")
    arguments, refused = world.prepare(command, remote=command != "push"), []

    def intercept(*asked):
        if REFUSED[what](*asked):
            refused.append(asked)
            return status, {"WWW-Authenticate": 'Basic realm="test"'} if status == 401 else {}

    world.front.intercept = intercept
    outcome = world(*arguments, expect=None)
    world.front.intercept = None
    assert refused
    assert_could_not_find_out(outcome, CAUSES[status])
    assert "good" not in tags_of(world.pushed_to)
    world.assert_recovers(arguments)
