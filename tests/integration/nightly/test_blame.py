"""A fault of the machine or the network blames no commit."""

import pytest


def outcome(project, expect):
    (night,) = project("nightly", "--json", expect=expect).json["targets"]
    return night["status"], night["attempts"][0]["failure"]["component"]


def test_a_failed_download_blames_only_a_build_that_has_no_network(real):
    real.write({"dockerfiles/lib.Dockerfile": "FROM base\nRUN echo 'Could not resolve host: example.org'; exit 1\n"})
    component = f'[components.lib]\ngit = "{real.repo("lib", {"data": "1"}).path}"\n'
    real.target(component + 'network = "it downloads"')
    assert outcome(real, 3) == ("inconclusive", None)
    real.target(component)
    assert outcome(real, 1) == ("failed", "lib")


@pytest.mark.parametrize(("signal", "status", "expected"), [(9, 3, ("inconclusive", None)), (11, 1, ("failed", "lib"))])
def test_an_import_that_is_killed_is_not_blamed_like_one_that_crashes(real, signal, status, expected):
    real.wheel("lib", "1.0", files={"lib/__init__.py": f"import os; os.kill(os.getpid(), {signal})"})
    real.target('[components.lib]\nwheel = "lib"\nimports = ["lib"]')
    assert outcome(real, status) == expected


def test_of_several_failures_one_that_ran_out_of_memory_is_not_blamed(real):
    real.write({"dockerfiles/big.Dockerfile": "FROM base\nRUN exit 137\n"})
    real.write({"dockerfiles/lib.Dockerfile": "FROM base\nRUN exit 1\n"})
    source = real.repo("lib", {"data": "1"}).path
    real.target(f'[components]\nbig.git = "{source}"\nlib.git = "{source}"')
    assert outcome(real, 1) == ("failed", "lib")
