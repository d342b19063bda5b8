"""`rowgate load`: read a file as chunks, send them in order, and report."""
