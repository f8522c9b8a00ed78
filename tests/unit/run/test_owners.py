import subprocess
import sys

from imagebuilder.tools import owners

NAME_ITSELF = "from imagebuilder.tools import owners; print(owners.this_process())"


def test_only_a_launcher_that_is_certainly_dead_has_ended():
    dead = subprocess.run([sys.executable, "-c", NAME_ITSELF], capture_output=True, text=True).stdout.strip()
    boot, namespace, pid, started = dead.split("/")
    assert owners.has_ended(dead)
    assert not owners.has_ended(owners.this_process())
    assert owners.has_ended(f"{owners.this_process()}0"), "its number has gone to a later process"
    for unseen in (f"another-machine/{namespace}/{pid}/{started}", f"{boot}/1/{pid}/{started}", "", "a/b/c/d"):
        assert not owners.has_ended(unseen)
