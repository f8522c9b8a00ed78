"""Container runtimes: docker.py, enroot.py and apptainer.py.

To add one:

1. Write a module here with the two classes that runtime.py describes. The calls to the
   runtime's own program go in tools/, as those in tools/enroot.py do.
2. Add a line to `RUNTIMES` in known.py.
3. Add its name to `Site.runtime` in model/site.py, so that a site file may choose it.
   If it needs Slurm, as enroot does, say so there too.

launches.py and log.py serve every runtime, and squashfs/ those that start a squashfs.
"""
