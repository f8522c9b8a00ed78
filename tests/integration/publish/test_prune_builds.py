import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

EVERYTHING = ("prune", "--max-size", "0", "--keep-replaced", "0", "--json")


def test_a_lock_builds_offline_after_everything_else_is_pruned(sourced):
    app, first = sourced, sourced.build()
    shutil.rmtree(app.folder / "git")
    assert {"blobs", "index", "records", "logs"} <= {item["kind"] for item in app(*EVERYTHING).json["removed"]}
    assert [c["evidence"] for c in app.verify()["components"] if c["name"] == "tool"] == ["built here"]
    app(*EVERYTHING)
    again = app.build("--offline")
    assert (again["rebuilt"], again["image_id"]) == (["tool"], first["image_id"])


def test_the_builds_of_a_lock_in_use_go_last(sourced):
    sourced.build()
    (sourced.store / "blobs" / ("0" * 64)).write_bytes(bytes(10**6))
    locked = sourced(*EVERYTHING, "--dry-run").json["kept_bytes"]
    sourced("prune", "--max-size", f"{locked + 20_000}B")
    assert not (sourced.store / "blobs" / ("0" * 64)).exists()
    assert sourced.build("--offline")["rebuilt"] == []


def test_a_running_command_loses_nothing(tiny):
    """In the middle of `lock`, what it has fetched belongs to no lock yet."""
    arrived, pruned = threading.Event(), threading.Event()

    def intercept(handler):
        if handler.path.startswith("/dep-"):
            arrived.set()
            pruned.wait(60)

    tiny.index.intercept = intercept
    with ThreadPoolExecutor() as pool:
        building = pool.submit(tiny.build)
        assert arrived.wait(60)
        done = tiny(*EVERYTHING).json
        pruned.set()
        assert (done["removed"], done["in_use_bytes"] > 0) == ([], True)
        assert building.result()["ok"]
