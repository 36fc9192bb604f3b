"""The terms that are not among the six of `objectives/structure.py`, and the work behind those."""
