"""Events between the queue and a segment: their views, columns and nonces."""
