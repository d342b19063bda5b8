"""Merging, expiry, publishing and clean-up: workers propose, the writer commits."""
