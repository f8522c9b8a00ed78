"""What a check is given and what it returns. static.py lists and runs them all."""
