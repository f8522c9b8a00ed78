"""Images as squashfs files for enroot, each with a receipt.

export     writes one, or reuses the one that is there
pull       keeps one of an upstream image, as `enroot import` would make it
verifying  holds one to a lock
writing    packs and reads back, one writer at a time
flatten    turns the image's layers into the one tar that is packed
skimming   goes through a layer without reading its large files
contents   reads a squashfs back, and compares it with the image
receipt    says which verified image a squashfs was made from
unchecked  reads back, at the time of a run, a file that release 0.1 wrote
"""
