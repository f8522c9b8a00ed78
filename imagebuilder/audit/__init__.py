"""Finding moving references in Dockerfiles, scripts and recipes."""
