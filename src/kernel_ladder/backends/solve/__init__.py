"""Host sides for a variant that is only a function named `solve`."""
