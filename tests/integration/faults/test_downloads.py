"""Downloads that are cut or that stall: index pages, wheels, git over HTTP, and a registry's manifests and layers."""

import re

import pytest

from tests.integration.faults.aftermath import assert_could_not_find_out
from tests.integration.faults.world import cases, finish, start

# The relay, the requests that it spoils, and what the error must name.
DOWNLOADS = {
    "page": ("web", r"GET /simple/", r"big"),
    "wheel": ("web", r"GET /big-", r"big"),
    "git": ("git", r"POST /lib/", r"lib: cannot read the repository"),
    "manifest": ("hub", r"GET \S+/manifests/(?!.*User-Agent: docker)", r"127\.0\.0\.1:\d+/app-.*broke off"),
    "blob": ("hub", r"GET \S+/blobs/(?!.*User-Agent: docker)", r"127\.0\.0\.1:\d+/app-.*broke off"),
    "pull": ("hub", r"GET \S+/blobs/.*User-Agent: docker", r"pull 127\.0\.0\.1:\d+/app-"),
}
TOUCHED = {
    "lock": ("page", "wheel", "git", "manifest", "blob"),
    "fetch": ("page", "wheel", "git", "manifest", "blob", "pull"),
    "build": ("page", "wheel", "git", "manifest", "blob", "pull"),
    "verify": ("manifest", "blob"),
    "refuse": ("blob",),
    "push": ("manifest", "blob"),
    "run": ("manifest", "blob", "pull"),
}
EVERY = [(command, what, fault) for command in TOUCHED for what in TOUCHED[command] for fault in ("cut", "stall")]


@pytest.mark.parametrize(
    ("command", "what", "fault"), cases(EVERY, [("fetch", "wheel", "cut"), ("lock", "git", "stall")])
)
def test_a_download_that_breaks_is_never_taken_for_the_whole(request, make_world, command, what, fault):
    # BuildKit keeps the layers of a base that it has used, and then the engine would not download them.
    world = make_world() if what == "pull" and command != "run" else request.getfixturevalue("world")
    arguments, (relay, requests, cause), spoiled = world.prepare(command, remote=True), DOWNLOADS[what], []

    def spoil(head):
        if re.match(requests, head, re.DOTALL):
            spoiled.append(head)
            return fault

    getattr(world, relay).fault = spoil
    outcome = finish(start(world, *arguments, env={"IMAGEBUILDER_TIMEOUT": "2"} if fault == "stall" else {}))
    getattr(world, relay).heal()
    assert spoiled
    assert_could_not_find_out(outcome, cause)
    world.assert_recovers(arguments)
