"""Searching the learning rate and the constants of a loss."""
