"""Rules about data and what is declared of it."""
