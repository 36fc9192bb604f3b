"""Published models. Each family knows how its images are resized and its files are laid out."""
