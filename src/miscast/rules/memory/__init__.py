"""Rules about the memory of a GPU."""
