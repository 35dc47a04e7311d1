"""What a Template allows, and what a Launch of it is to do.

The operator decides by it, and the command checks by it before it sends.
"""
