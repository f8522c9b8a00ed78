"""The index of each layer's files, and the view of them all that a container would have."""
