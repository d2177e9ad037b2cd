"""Rules about dtypes, and what they do to values."""
