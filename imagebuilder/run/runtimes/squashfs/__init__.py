"""What the runtimes that start a squashfs have in common.

images     finds or writes a target's squashfs
check      compares it with its receipt before it is started
runtime    the two classes that such a runtime completes with its own command line
"""
