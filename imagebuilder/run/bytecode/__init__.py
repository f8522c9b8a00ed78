"""Keeping bytecode for each image, so that only its first container compiles what it imports.

An image holds none for the files that it adds, since only its own Python could make it. Containers
report which of the image's modules they had to compile, and do no more than name them. A container
that runs nothing else compiles those into a pack (`compiling.py`). The node keeps that under its
hash (`packs.py`), and later containers load from it through a read-only mount (`in_container.py`).
"""
