import itertools
import time

import pytest

from imagebuilder.tools.docker.pull_watch import watched


def layer(status, current=0):
    return {"id": "a", "status": status, "progressDetail": {"current": current}}


def test_an_engine_that_repeats_the_same_count_has_stalled():
    def pull():
        for record in itertools.repeat(layer("Downloading", 5)):
            yield record
            time.sleep(0.001)

    with pytest.raises(TimeoutError):
        list(watched(pull, 0.05, 600))


def test_unpacking_may_be_silent_for_longer_than_a_download():
    def pull():
        yield layer("Extracting")
        time.sleep(0.6)
        yield layer("Pull complete")

    assert [record["status"] for record in watched(pull, 0.5, 600)] == ["Extracting", "Pull complete"]
