"""Working out which files an image should have. `build` writes them, and `verify` compares with them."""
