"""Benchmark clients that come with imagebuilder.

Each is one file that is mounted into an image and run there.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
CLIENTS = {"needle": FOLDER / "needle.py"}
