"""Counterfactuals that solve the own vector of a user again."""
