"""From a target to exact pins."""
