from tests.unit.image.conftest import no_engine, oci, view_of, workspace  # noqa: F401
