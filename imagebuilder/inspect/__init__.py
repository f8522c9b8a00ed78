"""What an image holds, and how two images or locks differ. Nothing here proves anything."""
