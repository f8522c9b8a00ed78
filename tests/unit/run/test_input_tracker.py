"""Comparing the copies of an input: between nodes, over time, and with an earlier result."""

import contextlib

import pytest

from imagebuilder.common.errors import Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import Cell, Deployment, Labels, Mount, Plan, Process
from imagebuilder.model.result import CellResult, Result
from imagebuilder.model.site import Site
from imagebuilder.run.inputs.tracker import RunInputs
from imagebuilder.run.job import Job
from imagebuilder.run.machine import Machine
from imagebuilder.run.node import Node


@pytest.fixture
def inputs(tmp_path):
    """Of a service on n1 and a client on n2. Each node has its own weights, and the client a mount."""
    for name in ("n1/shard", "n2/shard", "data/prompts", "data/unread"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("a")
    first, second = (Mount(str(tmp_path / name), "/model", model="org/model") for name in ("n1", "n2"))
    service = Process(name="server", target="t", argv=[], mounts=[first])
    data = Mount(str(tmp_path / "data"), "/data")
    client = Process(name="benchmark", target="t", argv=[], node=1, mounts=[second, data])
    cell = Cell(name="cell", labels=Labels(), benchmark=client)
    deployment = Deployment(name="cell", nodes=2, services=[service], cells=[cell])
    plan = Plan(recipe="r", target="t", images={}, deployments=[deployment])
    job = Job(plan=plan, site=Site(), images={}, folder=str(tmp_path / "a-run"))
    with contextlib.closing(Machine("a-run")) as one, contextlib.closing(Machine("a-run")) as other:
        nodes = [Node("n1", one, None), Node("n2", other, None)]
        yield RunInputs(job, nodes, Result(recipe="r", run_id="a-run"), Progress())


def test_copies_that_differ_stop_the_run_and_the_file_is_named(inputs, tmp_path):
    (tmp_path / "n2/shard").write_text("b")
    with pytest.raises(Refused, match=r"(?s)on n2, .* is not as on n1.*n2/shard has the hash"):
        inputs.pin()


def test_weights_that_change_between_two_deployments_stop_the_run(inputs, tmp_path):
    inputs.pin()
    for node in ("n1", "n2"):
        (tmp_path / node / "shard").write_text("b")
    with pytest.raises(Refused, match=r"(?s)has changed since the run began.*n1/shard"):
        inputs.before_services(inputs.job.plan.deployments[0])


def test_a_later_attempt_is_told_of_other_weights_and_of_other_files_that_were_read(inputs, tmp_path):
    [(deployment, cell)] = inputs.job.plan.cells()
    entry = CellResult(name="cell")
    inputs.pin()
    inputs.before_services(deployment)
    (tmp_path / "data/prompts").read_text()
    assert inputs.after_cell(deployment, cell, entry) == []

    def changed_after_writing(*names):
        for name in names:
            (tmp_path / name).write_text("b")
        later = RunInputs(inputs.job, inputs.nodes, inputs.result, Progress())
        later.pin()
        return [sentence.split()[0] for sentence in later.changed_since(deployment, cell, entry)]

    assert changed_after_writing("data/unread") == []
    changed = changed_after_writing("n1/shard", "n2/shard", "data/prompts")
    assert changed == [str(tmp_path / "n1/shard"), str(tmp_path / "data/prompts")]


def test_a_file_that_changes_between_two_cells_taints_the_later_one(inputs, tmp_path):
    [(deployment, cell)] = inputs.job.plan.cells()
    inputs.pin()

    def taints_of_a_cell():
        inputs.before_services(deployment)
        (tmp_path / "data/prompts").read_text()
        return [taint.path for taint in inputs.after_cell(deployment, cell, CellResult(name="cell"))]

    assert taints_of_a_cell() == []
    (tmp_path / "data/prompts").write_text("b")
    assert taints_of_a_cell() == ["/data/prompts"]
    (tmp_path / "data/prompts").write_text("a")
    assert taints_of_a_cell() == []
