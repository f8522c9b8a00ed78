"""The command line: one thin module for each command, which parses, calls and prints.

The docstring of each `command` is its help text. `main.COMMANDS` lists them all.
"""
