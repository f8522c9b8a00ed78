import pytest
import tomli

from imagebuilder.lock.rust.cargo_freshness import is_behind

LOCKED = {"package": [{"name": "serde", "version": "1.2.3"}, {"name": "lru", "version": "0.12.5+build.1"}]}
WORKSPACE = {"workspace": {"dependencies": {"lru": "0.13", "serde": {"version": "1"}}}}


@pytest.mark.parametrize(
    ("manifest", "behind"),
    [
        ('[dependencies]\nserde = "1.1"\nlru = { version = "^0.12.5" }', False),
        ('[dependencies]\nserde = "=1.2"\nlru = ">=0.1, <0.20"', False),
        ('[dependencies]\nother = { package = "serde", git = "https://example.test/serde" }', False),
        ("[dependencies]\nserde.workspace = true", False),
        ("dependencies = 3\ntarget = []", False),
        ('[dependencies]\nitoa = "1"', True),
        ('[dependencies]\nserde = "1.3"', True),
        ('[dependencies]\nserde = "=1.1"', True),
        ('[build-dependencies]\nlru = "0.11"', True),
        ("[dependencies]\nlru.workspace = true", True),
        ('[target."cfg(unix)".dev-dependencies]\nlibc = "0.2"', True),
    ],
)
def test_whether_a_cargo_lock_is_behind(manifest, behind):
    assert is_behind(LOCKED, tomli.loads(manifest), WORKSPACE) == behind
