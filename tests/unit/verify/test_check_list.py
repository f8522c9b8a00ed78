import pkgutil

from imagebuilder.verify import content
from imagebuilder.verify.checks.static import CONTENT_CHECKS


def test_every_module_in_content_is_run_under_a_name_of_its_own():
    written = {module.name for module in pkgutil.iter_modules(content.__path__)}
    run = {check.__module__.rpartition(".")[2] for check in CONTENT_CHECKS.values()}
    assert run == written - {"permissions"}
