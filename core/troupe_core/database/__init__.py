"""All of Troupe's access to PostgreSQL, which holds the queue, the output and the results of Jobs.

Kubernetes resources say what should run, and the database says what has run. Each change of state is one call of a
function in `sql/`, so it is one transaction. The Python modules wrap those calls, and return the models in `rows.py`.
"""
