"""The main commands as functions. `directory` is any folder in the project. They print nothing.

Each has a module of its own, so that a program imports no more than the command would.
"""
