"""The plots. Each function takes rows and returns one Matplotlib figure, narrow enough for a phone."""
