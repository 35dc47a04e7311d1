"""`troupe-console`: the page for a whole team, behind OpenID Connect."""
