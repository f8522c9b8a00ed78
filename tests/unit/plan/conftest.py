import pytest

from tests.unit.plan.planning import Recipes


@pytest.fixture
def recipes(tmp_path, monkeypatch):
    monkeypatch.delenv("IMAGEBUILDER_SITE", raising=False)
    return Recipes(tmp_path / "a projéct")
