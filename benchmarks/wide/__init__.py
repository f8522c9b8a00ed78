"""Every command and the Python API, on a small project and on a large one."""
