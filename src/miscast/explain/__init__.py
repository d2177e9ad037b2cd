"""Findings from the text of an error alone."""
