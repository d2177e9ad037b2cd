"""Files and capsules, which have to remember a virtual device that their format cannot name."""
