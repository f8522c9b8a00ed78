"""Container runtimes: docker.py and enroot.py. All that differs between them is in this folder.

To add one, such as Apptainer:

1. Write a module here with the two classes that runtime.py describes.
2. Add a line to `RUNTIMES` in known.py.
3. Add its name to `Site.runtime` in model/site.py, so that a site file may choose it.

launches.py and log.py serve every runtime.
"""
