"""The logic behind the Snakefile: what was asked for, what is due, and the jobs that do it."""
