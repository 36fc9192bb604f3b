"""Training methods: the networks of each, and its loss as a pure function."""
