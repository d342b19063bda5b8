"""The front-end: HTTP in, checked Arrow batches out."""
