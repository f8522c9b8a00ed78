"""Schedulers, which get the nodes for a job: local.py for this machine, and slurm.py.

To add one, implement scheduler.py's `Scheduler` in a module here, and choose it in known.py.

Under Slurm three programs take part. slurm.py submits the job, batch.py is the job's own program,
and agent.py stands for the job on each of its nodes.
"""
