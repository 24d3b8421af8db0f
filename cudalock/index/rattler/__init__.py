"""py-rattler, which runs in a worker process because it can crash at interpreter exit."""
