"""Running a plan inside verified images, and recording the result.

A run goes through these modules, in this order:

runner      the entry point, which settles everything that can be known before anything starts
images      finds each target's image and verifies it
image_facts keeps what a run needs to know of its files
schedulers  get the nodes: this machine, or an allocation from Slurm
execution   opens them, and ends the record whatever happens
executor    runs the cells on those nodes, one after another
turns       has several images take turns on them, for a comparison
deployment  starts, watches and stops the processes of one deployment
runtimes    start each container, with Docker or enroot
console     gives the command of `exec` our input or terminal
record      keeps the run's folder and its result.json
"""
