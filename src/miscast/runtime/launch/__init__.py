"""Runs the program in this process, as the interpreter would."""
