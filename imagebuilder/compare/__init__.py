"""Comparing the images of two locks on one recipe, and measuring images on demand."""
