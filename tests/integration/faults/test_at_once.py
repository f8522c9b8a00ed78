"""Eight commands at once on one store, and on one registry."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from imagebuilder.model.reference import Reference
from imagebuilder.tools.registry.oci_artifact import Blob, put_artifact
from imagebuilder.tools.registry.writer import RegistryWriter
from tests.integration.faults.aftermath import results_of
from tests.integration.faults.world import COMMANDS, cases, finish, start
from tests.support.registry_front import Front, tags_of


def at_once(world, commands):
    """None may end before the last has started."""
    running = [start(world, *command) for command in commands]
    assert [process.poll() for process in running] == [None] * len(commands)
    return [finish(process) for process in running]


@pytest.mark.parametrize("command", cases(COMMANDS))
def test_eight_of_one_kind(world, command):
    outcomes = at_once(world, [world.prepare(command, remote=command == "run")] * 8)
    assert [outcome.status for outcome in outcomes] == [world.normal_status] * 8, "\n".join(o.text for o in outcomes)
    world.assert_done()
    if command == "run":
        assert [result.status for result in results_of(world)] == ["passed"] * 8


def test_builds_share_their_work_while_the_store_is_pruned(world):
    build = world.prepare("build")
    outcomes = at_once(world, [build] * 4 + [["fetch"], ["lock"], ["prune", "--max-size", "0"], ["list"]])
    said = "\n".join(outcome.text for outcome in outcomes)
    assert [outcome.status for outcome in outcomes] == [0] * 8, said
    assert said.count("built lib in") == 1
    world.assert_done()


@pytest.mark.heavy
def test_one_of_each(world):
    commands = [world.prepare(command) for command in ("fetch", "build", "verify", "refuse", "run", "push")]
    outcomes = at_once(world, [*commands, ["lock"], ["prune", "--max-size", "0"]])
    assert [outcome.status for outcome in outcomes] == [0, 0, 0, 1, 0, 0, 0, 0], "\n".join(o.text for o in outcomes)
    world.assert_done()


@pytest.mark.heavy
def test_eight_writers_of_entries_that_share_a_blob(registry, unique_name):
    """Without second tries about one entry in thirty is lost, as the registry rewrites its link to the config blob."""

    def put(repository, together, tag):
        writer = RegistryWriter(Reference.parse(repository))
        writer.put_blob(tag.encode())
        together.wait(60)
        put_artifact(writer, tag, "application/x-test", [Blob.of("application/octet-stream", tag.encode())])

    tags = [f"entry-{number}" for number in range(8)]
    with ThreadPoolExecutor(len(tags)) as pool:
        for repository in (f"{registry}/{unique_name()}" for _ in range(25)):
            list(pool.map(functools.partial(put, repository, threading.Barrier(len(tags))), tags))
            assert tags_of(repository) == set(tags)


def test_a_registry_that_for_a_moment_denies_what_it_has(registry, unique_name):
    repository, denied = unique_name(), set()

    def deny_once(method, path, _headers):
        written = any(asked == "PUT" for asked, _ in front.requests)
        if written and (method, path) not in denied and "/uploads/" not in path:
            denied.add((method, path))
            return 400 if method == "PUT" else 404

    front = Front(registry)
    front.intercept = deny_once
    writer = RegistryWriter(Reference.parse(f"{front.address}/{repository}"))
    writer.put_blob(b"file")
    put_artifact(writer, "entry", "application/x-test", [Blob.of("application/octet-stream", b"file")])
    front.stop()
    assert {method for method, _ in denied} == {"HEAD", "PUT", "GET"}
    assert tags_of(f"{registry}/{repository}") == {"entry"}
