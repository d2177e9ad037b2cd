"""Where PyTorch's calls reach us: the function mode, its handlers, and the hooks for what it cannot see."""
