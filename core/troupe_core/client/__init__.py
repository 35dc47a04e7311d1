"""What a user can do in a cluster, such as launch, abort or read output. The command and the web page share it."""
