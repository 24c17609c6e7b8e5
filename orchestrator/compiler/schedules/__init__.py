"""Schedule rules, one package per backend."""
