"""Once they have been hashed, weights of 600 GB in 1,000 files must add under a second to a run.

    python benchmarks/inputs.py [FOLDER]

The files are sparse, and are made below FOLDER. Their hashes are put into a private cache without reading them. Each
round then does what they add to a run of one cell: it finds the model twice, pins it twice, looks for changes, and
writes the result twice.
"""

import functools
import hashlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from imagebuilder.model.result import InputRecord, Result
from imagebuilder.model.result_file import write_result
from imagebuilder.run.inputs import hashes
from imagebuilder.run.inputs.stamps import list_files
from imagebuilder.run.machine import Machine

GOAL_SECONDS = 1.0
FILES = 1000
FILE_BYTES = 600 * 10**6
ROUNDS = 9
REPOSITORIES = 2000


def seconds(work: Callable[[], object]) -> float:
    """Return how long some work takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def make_sparse(folder: Path, count: int) -> None:
    """Fill a new folder with files of zeros that take no room."""
    folder.mkdir(parents=True)
    for number in range(count):
        with (folder / f"{number:04}.safetensors").open("wb") as file:
            file.truncate(FILE_BYTES)


def prime(folder: Path) -> None:
    """Remember the true hash of each sparse file, which is the same for all."""
    hasher = hashlib.sha256()
    for _ in range(FILE_BYTES // 10**6):
        hasher.update(bytes(10**6))
    known = dict.fromkeys(list_files(folder).values(), f"sha256:{hasher.hexdigest()}")
    hashes._remember(folder, known, known)


def one_cell(folder: Path) -> str:
    """Do the work for the weights of a run of one cell, and return their digest."""
    machine = Machine("benchmark")
    for _ in range(2):
        machine.find_model(str(folder), "org/model", None)
        files = machine.pin_input(str(folder))
    machine.input_changes(str(folder))
    digest = hashes.digest_of_files(files)
    record = InputRecord(kind="weights", digest=digest, source=str(folder), files=files)
    for _ in range(2):
        write_result(folder.parent / "result.json", Result(recipe="r", run_id="r", inputs={digest: record}))
    return digest


def change_a_byte(file: Path) -> None:
    """Change a file, and leave it its size and mtime."""
    before = file.stat()
    with file.open("r+b") as opened:
        opened.seek(FILE_BYTES // 2)
        opened.write(b"\1")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def watch_hub_cache(hub: Path) -> float:
    """Return how long it takes to start watching a large hub cache, and to say what was read."""
    for number in range(REPOSITORIES):
        repository = hub / f"models--org--{number}"
        make_sparse(repository / "blobs", 5)
        (repository / "snapshots/commit").mkdir(parents=True)
        (repository / "refs").mkdir()
    machine = Machine("benchmark")
    took = seconds(lambda: machine.watch_mount(str(hub), True, []))
    took += seconds(lambda: machine.mount_use(str(hub)))
    machine.close()
    return took


def main(scratch: Path) -> bool:
    """Print the figures, and return whether the goal is met."""
    os.environ["IMAGEBUILDER_CACHE"] = str(scratch / "store")
    make_sparse(scratch / "first", 4)
    first = seconds(lambda: hashes.hash_folder(scratch / "first"))
    print(f"first hashing: {4 * FILE_BYTES / first / 1e9:.1f} GB/s on {os.cpu_count()} cores")
    weights = scratch / "weights"
    make_sparse(weights, FILES)
    prime(weights)
    times = [seconds(functools.partial(one_cell, weights)) for _ in range(ROUNDS)]
    print(f"unchanged: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    before = one_cell(weights)
    change_a_byte(weights / "0500.safetensors")
    is_seen = one_cell(weights) != before
    print(f"a changed byte with the old size and mtime is seen: {is_seen}")
    print(f"watching a hub cache of {REPOSITORIES} models: {watch_hub_cache(scratch / 'hub'):.2f} s")
    return is_seen and statistics.median(times) < GOAL_SECONDS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=next(iter(sys.argv[1:]), None)) as temporary:
        sys.exit(not main(Path(temporary)))
