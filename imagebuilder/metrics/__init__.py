"""Reading what a benchmark client wrote. Each client has a reader, and formats.py lists them."""
