"""The steps of the trial on a GPU, and the project that they work in."""
