"""Benchmark a model on each of your devices."""
