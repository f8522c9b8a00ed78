"""Images as squashfs files for enroot, each with a receipt."""
