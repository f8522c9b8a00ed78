"""Finding out early that a build will fail, and explaining one that did."""
