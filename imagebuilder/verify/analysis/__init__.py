"""What the content checks share: who owns a file, and what the loader and Python would find."""
