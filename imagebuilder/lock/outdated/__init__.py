"""What upstream has that is newer than a lock's pins. Nothing here changes a lock or downloads a package."""
