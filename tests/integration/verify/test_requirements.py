"""Requirements that cannot be met, as lock and verify tell of them."""

from tests.support.packages import make_wheel
from tests.support.projects import errors


def test_a_slip_in_a_name_or_version_is_not_called_a_conflict(tiny):
    tiny.wheel("six", "1.16.0")
    for typed, hint in (("six==1.61.0", "it offers 1.16.0"), ("sixx", "check the name")):
        tiny.target(f'[components.six]\nwheel = "{typed}"')
        said = tiny("lock", expect=1).stderr
        assert f"that matches {typed}" in said and hint in said and "conflict" not in said


def test_every_wheel_of_a_build_has_its_requirements_checked(tiny):
    wheels = [make_wheel(tiny.folder, "kv", "1.0"), make_wheel(tiny.folder, "kv-rocm", "1.0", requires=["dep>=2"])]
    repo = tiny.repo("kv", {wheel.name: wheel.read_bytes() for wheel in wheels})
    tiny.write({"dockerfiles/kv.Dockerfile": "FROM scratch\nCOPY --from=src *.whl /wheels/\n"})
    component = f'[components.kv]\ngit = "{repo.path}"\ndistribution = "kv"'
    tiny.target(component)
    (finding,) = errors(tiny.build(expect=1)["verdict"])
    assert finding["component"] == "kv" and finding["message"].startswith("its wheel kv-rocm requires dep>=2")
    tiny.wheel("dep", "2.0")
    tiny.target(f'packages = ["dep>=2"]\n{component}')
    tiny.build()
