"""Reading any image as data, and writing layers."""
