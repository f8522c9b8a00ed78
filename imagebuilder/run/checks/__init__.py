"""What `run` checks besides the image: mounts, nodes, and files that change while it runs."""
