"""A squashfs for enroot, seen as an image.

reader       lists a squashfs and streams its files
start_files  the files in /etc from which enroot takes what Docker takes from the config
tree         what a squashfs of an image holds
comparison   where a squashfs departs from that
source       a squashfs as an image of one layer
opening      opens that, or any other image, for `inspect` and `diff`
"""
