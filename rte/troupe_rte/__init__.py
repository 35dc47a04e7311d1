"""The runtime environment: a warm process that claims runs and executes them."""
