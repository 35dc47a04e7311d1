"""The Pydantic models of Troupe's Kubernetes resources, with their phases and reasons.

The CRDs and docs/reference/resources.md are generated from these models. The docstring of a field becomes its
description in `kubectl explain`, so it is written for users.
"""
