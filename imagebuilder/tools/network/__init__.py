"""HTTP downloads, and which servers are trusted."""
