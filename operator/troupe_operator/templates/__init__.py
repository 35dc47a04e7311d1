"""Templates.

`controller` says in each one's status whether it is sound, and `choices` finds what its parameters offer.
"""
