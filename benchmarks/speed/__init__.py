"""imagebuilder beside a linear Dockerfile and a tuned bake. docs/speed.md has the method and the figures."""
