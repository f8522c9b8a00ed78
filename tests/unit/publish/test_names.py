import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.settings import UserSettings
from imagebuilder.publish.push import repository_of
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace


@pytest.mark.parametrize("prefix", ["registry.test/team", "registry.test/team/", " docker://registry.test/team"])
def test_a_prefix_and_a_target_make_a_repository(prefix):
    assert str(repository_of(prefix, "app")) == "registry.test/team/app"


@pytest.mark.parametrize("name", ["team", "team/images", "https://ci:secret@registry.test/x", "registry.test/x:tag"])
def test_nothing_is_published_to_a_guessed_place(name, tmp_path):
    with pytest.raises(BadInput) as for_images:
        repository_of(name, "app")
    with pytest.raises(BadInput) as for_the_store:
        _ = Workspace(Store(tmp_path), UserSettings(shared_store=name)).shared
    assert "secret" not in for_images.value.message + for_the_store.value.message
