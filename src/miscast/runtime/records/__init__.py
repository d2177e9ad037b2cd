"""What the processes of a run share through its private folder."""
