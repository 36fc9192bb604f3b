"""Training methods: the terms of the loss, what they share, and the augmentations."""
