"""Everything that is stored: the log, the segments, the manifest and the queue."""
