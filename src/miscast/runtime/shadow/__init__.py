"""Sends a trial's writes to a folder of its own, and lets the program read them back. The kernel does the refusing."""
