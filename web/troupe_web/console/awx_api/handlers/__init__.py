"""The functions that answer the API's calls. The first line of each docstring is its summary in the OpenAPI file."""
