"""What a user can do to a cluster, for the command and the page alike."""
