import pytest

from tests.unit.plan.planning import Recipes


@pytest.fixture
def recipes(tmp_path):
    return Recipes(tmp_path / "mon projet é")
