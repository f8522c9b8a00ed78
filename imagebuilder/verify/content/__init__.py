"""What the checks of an image's contents share: who owns a file, what must load, and how the loader finds it."""
