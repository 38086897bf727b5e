"""Grading a folder of submissions: unpack each, run it confined, and rank them."""
