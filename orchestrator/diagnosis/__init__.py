"""`orch diagnose`: the node at which a wrong run's outputs first leave the reference."""
