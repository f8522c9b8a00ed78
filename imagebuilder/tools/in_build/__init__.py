"""Programs that are copied into each build, and run there by the base's shell and Python.

That Python may be as old as 3.7, and these files can import only its standard library and each other.
"""
