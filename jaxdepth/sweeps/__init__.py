"""Searches and comparisons, which each train many runs."""
