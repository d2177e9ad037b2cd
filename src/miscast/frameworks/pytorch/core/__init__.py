"""What every layer of the PyTorch adapter builds on: calls, tags and the mode stack."""
