"""Finding the code that ran from outside a container's image.

Two things look. A hook in each Python (`in_container.py`) reports every module as it loads, and a
thread on the node (`watcher.py`) reads the processes' memory maps. `quick_programs.py` helps it
with programs that end between two looks. `stand_ins.py` compares what was found with the image's
own code (`image_code.py`), and `observer.py` keeps each cell's list.
"""
