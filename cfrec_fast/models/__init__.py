"""Recommenders. Each states its user problems to the explainers."""
