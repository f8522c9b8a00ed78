"""Reading shell without running it: which programs a script would call, with which words."""
