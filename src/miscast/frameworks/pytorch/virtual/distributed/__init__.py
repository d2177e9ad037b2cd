"""Several virtual GPUs working together."""
