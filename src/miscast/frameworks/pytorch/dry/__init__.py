"""A dry run: large tensors are not computed, and small ones are. Shapes, dtypes and errors stay true."""
