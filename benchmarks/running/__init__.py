"""What a container's start and a sweep's cell cost. `python -m benchmarks.running --help` says how to run it."""
