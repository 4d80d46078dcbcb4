"""Many draws of one function."""
