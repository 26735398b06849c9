"""Other processes that make runs: local workers, an executor or a cluster."""
