"""Tell a change from noise. Pure arithmetic: nothing here reads, writes or runs anything.

numpy and scipy take longer to import than most commands take to run. Only `fit` and `posterior`
import them at the top, and the other modules import those two late.
"""
