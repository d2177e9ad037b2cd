"""Evidence from the count of a virtual GPU's memory."""
