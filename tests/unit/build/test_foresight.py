"""A compiler is asked for before the build only where the source cannot do without."""

import pytest

from imagebuilder.build.failures.native_code import python_project_compiles
from tests.support.packages import write_files

MESON = '[build-system]\nbuild-backend = "mesonpy"\n'
SCIKIT = '[build-system]\nbuild-backend = "scikit_build_core.build"\n'
EXTENSION = "ext_modules=[Extension('n', ['n.c'])]"


@pytest.mark.parametrize(
    ("files", "compiles"),
    [
        ({"pyproject.toml": MESON, "meson.build": "project(\n  'x', ['c', 'cython'])"}, True),
        ({"pyproject.toml": MESON, "meson.build": "project('c', version: '1')"}, False),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "project(x VERSION 1.0)"}, True),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "project(x LANGUAGES NONE)"}, False),
        (
            {"pyproject.toml": SCIKIT + "[tool.scikit-build]\nwheel.cmake = false", "CMakeLists.txt": "project(x)"},
            False,
        ),
        ({"pyproject.toml": "[[tool.setuptools.ext-modules]]\nname = 'n'"}, True),
        ({"setup.py": f"setup({EXTENSION})"}, True),
        ({"setup.py": f"try:\n    setup({EXTENSION})\nexcept Exception:\n    setup()"}, False),
        ({"setup.py": f"setup({EXTENSION}, cmdclass=forgiving)"}, False),
        ({"setup.py": "setup(ext_modules=modules if wanted else [])"}, False),
        ({"setup.py": "print 'old'", "pyproject.toml": "build-system = 3"}, False),
    ],
)
def test_only_a_source_with_no_way_round_needs_a_compiler(tmp_path, files, compiles):
    write_files(tmp_path, files)
    assert python_project_compiles(tmp_path) == compiles
