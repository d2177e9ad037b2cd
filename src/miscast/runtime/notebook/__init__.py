"""Runs a saved notebook without a kernel."""
