"""Recipes and models side by side, over seeds, with the uncertainty of each difference."""
