"""One module for each command or family.

Each imports slow libraries only when it runs, so that --help is quick.
"""
