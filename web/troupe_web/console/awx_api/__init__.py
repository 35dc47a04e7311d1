"""The part of AWX's REST API with which pipelines launch templates and follow their jobs.

A job template or workflow job template is a Template, a job or workflow job is a Launch, and a token is a
ServiceAccount's. `routes.py` lists the calls, `handlers/` answers them, and `server.py` connects both to the console.
A replica keeps only caches, so any replica can answer any call.
"""
