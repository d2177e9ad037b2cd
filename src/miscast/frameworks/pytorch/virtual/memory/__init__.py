"""A virtual GPU's memory, counted as CUDA would allocate it. None of this is loaded by a run that does not count."""
