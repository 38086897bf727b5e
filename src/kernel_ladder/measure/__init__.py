"""Checking and timing a variant in a worker process, and the record of what it did."""
