"""What the rules in workflow/ call: what is selected, the keys that results are stored under, and the jobs."""
