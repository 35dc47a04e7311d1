"""The handlers of the page's JSON API, one module for each screen or group of screens. `app.py` routes to them."""
