"""The parts of PyTorch's Python API that a virtual device answers itself."""
