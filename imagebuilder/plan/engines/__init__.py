"""Deriving the commands of a recipe's `vllm` or `sglang` section from its roles and their sizes."""
