"""What the rules in workflow/ call: what is selected, what is due, and the jobs."""
