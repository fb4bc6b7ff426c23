"""Judging explanations by retraining."""
