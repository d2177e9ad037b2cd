"""One process under watch: what it reports, and how a run's events become a verdict."""
