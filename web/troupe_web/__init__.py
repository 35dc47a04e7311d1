"""The page and its server. `troupe ui` serves them to one user, and `troupe-console` to a team."""
