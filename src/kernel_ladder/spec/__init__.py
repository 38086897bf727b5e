"""What a workload, a case, a precision and a variant are, and how they are found."""
