"""Deriving the commands of a recipe's `vllm` section."""
