"""Whether this machine can build and run, and what at a site would stop a run."""
