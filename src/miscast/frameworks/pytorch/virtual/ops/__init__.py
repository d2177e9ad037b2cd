"""What the virtual device accepts, refuses and returns for each operator."""
