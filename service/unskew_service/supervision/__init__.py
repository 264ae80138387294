"""What outlives a worker: the service's own folder, the copies of its bundles, and the watch on their sources."""
