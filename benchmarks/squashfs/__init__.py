"""How quickly an image becomes a squashfs or an archive. `python -m benchmarks.squashfs --help` says how to run it."""
