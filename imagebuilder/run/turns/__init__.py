"""Several images that take turns on the nodes of one job, for `compare` and `bisect`.

Each image has an ordinary run of its own, which grows by a repeat of a cell with each turn.

log       what has been measured so far, and what follows from it
taking    the loop that runs inside the job
sameness  refuses sides that differ in more than the image
"""
