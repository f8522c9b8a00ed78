"""Measuring how busy this machine and its GPUs are, without adding to it."""
