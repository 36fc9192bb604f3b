"""From recipes and overrides to typed settings."""
