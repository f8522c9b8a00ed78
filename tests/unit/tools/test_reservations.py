import subprocess
import sys

from imagebuilder.tools.host import reservations

NAME_ITSELF = "from imagebuilder.tools.host import reservations; print(reservations.this_process())"


def test_only_a_launcher_that_is_certainly_dead_has_ended():
    dead = subprocess.run([sys.executable, "-c", NAME_ITSELF], capture_output=True, text=True).stdout.strip()
    boot, namespace, pid, started = dead.split("/")
    assert reservations.has_ended(dead)
    assert not reservations.has_ended(reservations.this_process())
    assert reservations.has_ended(f"{reservations.this_process()}0"), "its number has gone to a later process"
    for unseen in (f"another-machine/{namespace}/{pid}/{started}", f"{boot}/1/{pid}/{started}", "", "a/b/c/d"):
        assert not reservations.has_ended(unseen)
