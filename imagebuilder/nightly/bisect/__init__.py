"""Finding the component, and then the commit, that broke a target."""
