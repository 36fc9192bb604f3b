"""Networks that only training uses."""
