"""Only keeps two old import paths working until their users have moved to `results` and `checkpoints`."""
