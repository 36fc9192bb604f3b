"""Data sets of images with depth labels."""
