"""What jaxdepth stores: work folders, checkpoints, model files and their format versions."""
