"""Settings: recipes, overrides and their checks."""
