"""Locked, verified container images for LLM serving benchmarks."""
