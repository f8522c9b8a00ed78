"""What the calls of a script mean for reproducibility. One module a kind of program."""
