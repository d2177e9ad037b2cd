"""Which of the user's lines ran in a shortened run, and which tensor code did not."""
