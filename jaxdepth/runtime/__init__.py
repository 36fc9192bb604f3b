"""What every other package needs: errors, logging, paths, the cache, signals and the cluster."""
