"""Starting a project: from a shipped target, from a finished image, or from one that was pushed."""
