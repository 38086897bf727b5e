"""The released path of the functions in conv_files."""
