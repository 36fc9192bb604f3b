"""KITTI raw (Geiger et al., IJRR 2013)."""
