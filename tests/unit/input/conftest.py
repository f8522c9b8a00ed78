import pytest

from tests.unit.recipes.planning import Recipes


@pytest.fixture
def recipes(tmp_path):
    return Recipes(tmp_path / "mon projet é")
