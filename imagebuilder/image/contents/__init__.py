"""What is installed in an image: its Python, its packages and its entrypoint."""
