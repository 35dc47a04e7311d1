"""The limits on which secrets can be masked in output. The RTE and the check of secret parameters share them."""

# Shorter values, and these words, appear in output by chance. Masking them would garble it and give the secret away.
MIN_MASKED_CHARS = 4
COMMON_WORDS = ("true", "false", "null", "none")
