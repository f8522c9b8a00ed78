"""What the loopback cluster cannot show: a job on another cluster needs Slurm's database."""

from imagebuilder.tools import slurm


def test_a_job_on_another_cluster_is_followed_and_cancelled_there(tmp_path, monkeypatch):
    answers = {"sbatch": "12;far", "squeue": "CLUSTER: far\nPENDING Resources", "scancel": ""}
    for program, answer in answers.items():
        (tmp_path / program).write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/{program}.asked\necho "{answer}"\n')
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    job = slurm.submit(["--clusters=far"], tmp_path / "job.sh", tmp_path / "job.log")
    assert (slurm.number_of(job), slurm.state(job)) == ("12", ("PENDING", "Resources"))
    assert {"--clusters=far", "--jobs=12"} <= set((tmp_path / "squeue.asked").read_text().split())
    slurm.cancel(job)
    assert (tmp_path / "scancel.asked").read_text() == "--clusters=far 12\n"
