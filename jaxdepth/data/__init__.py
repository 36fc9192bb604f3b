"""Data sets and the input pipeline. Readers import no JAX."""
