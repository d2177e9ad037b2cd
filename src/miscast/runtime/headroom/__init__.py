"""Stops a run on the virtual GPU before it exhausts this machine's memory."""
