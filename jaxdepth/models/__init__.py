"""Networks, as Flax NNX modules. Each computes in the precision of its input."""
