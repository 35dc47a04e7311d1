"""`troupe import awx`: turns AWX's objects into manifests, and says of each what has become of it."""
