"""The virtual devices, with their memory and their random generators."""
