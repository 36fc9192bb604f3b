"""From a clip and a depth model to a trajectory and one fused scene."""
