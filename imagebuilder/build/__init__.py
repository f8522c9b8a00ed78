"""From a lock to an image: BuildKit compiles, we assemble."""
