"""Examples, the sources that give them, and the stream of batches. Nothing here needs JAX."""
