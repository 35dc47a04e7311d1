"""Troupe's web page, in `static`, and the HTTP API behind it.

Two programs serve them: `troupe ui` to one user on their own machine (`local.py`), and `troupe-console` to a team that
signs in with OpenID Connect (`console/`).
"""
