"""Getting the nodes for a job: this machine, or an allocation from Slurm."""
