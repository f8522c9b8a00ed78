"""Reading from and writing to an image registry."""
