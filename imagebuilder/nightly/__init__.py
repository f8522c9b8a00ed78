"""The nightly pipeline, and bisect."""
