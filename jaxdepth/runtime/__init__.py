"""What every layer rests on: errors, paths and buckets, caches, signals and the cluster."""
