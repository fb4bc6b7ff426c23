"""Interactions: reading them, holding them and generating them."""
