"""Networks from feature maps to depth. Each fits any encoder and any term."""
