"""From a recipe to results, inside verified images."""
