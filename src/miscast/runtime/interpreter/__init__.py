"""Living in the program's interpreter unnoticed: its imports, tracebacks, signals and exits."""
