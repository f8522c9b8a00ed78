"""What the runtimes that start a squashfs have in common.

images     finds or writes a target's squashfs
files      on each node, compares it with its receipt, and makes the folders that a container writes to
scratch    is where those folders lie
runtime    the two classes that such a runtime completes with its own command line
"""
