"""File formats: bytes to arrays and back. Every reader reports a bad file as an InputError."""
