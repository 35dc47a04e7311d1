"""The operator's handling of Templates.

`controller` checks each Template and writes its status. `choices` looks up the values that a parameter with
`choicesFrom` offers.
"""
