from tests.integration.targets.rehearsal import output_of
from tests.support.git import Repo
from tests.support.shipped import ShippedCopy


def test_a_component_may_link_to_a_file_that_only_the_base_has(tmp_path, slim_base, unique_name):
    """As libfoo.so does to the base's libfoo.so.1."""
    project, image = ShippedCopy(tmp_path, "links"), unique_name("links")
    (project.root / "dockerfiles/links.Dockerfile").write_text(
        "FROM base\nWORKDIR /rootfs/usr/bin\nRUN ln -s echo relative && ln -s /usr/bin/echo absolute\n"
    )
    source = Repo(tmp_path / "source", {"README": ""})
    project.table = {"hardware": "cpu", "base": slim_base, "components": {"links": {"git": str(source.path)}}}

    project.build(image)

    assert output_of(image, "relative one; absolute two").split() == ["one", "two"]
