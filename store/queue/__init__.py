"""Every Redis key, channel and script."""
