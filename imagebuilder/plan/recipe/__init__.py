"""The recipe language: its keys, files, expressions and sweeps."""
