"""This machine's GPUs and ports, and reserving them."""
