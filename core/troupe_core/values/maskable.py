"""Which secrets can be masked at all."""

# Shorter values, and these words, turn up everywhere by chance.
SHORTEST = 4
COMMON_WORDS = ("true", "false", "null", "none")
