"""Explainers and their results."""
