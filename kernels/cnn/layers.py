"""The sizes in network.h, for the host sides."""

PIXELS = 28 * 28
POOLED = 12 * 12 * 32
FEATURES = 4 * 4 * 64
HIDDEN = 128
CLASSES = 10
WEIGHTS = ("conv1", "conv2", "fc1", "fc2")
INPUTS = ("images", *WEIGHTS)
