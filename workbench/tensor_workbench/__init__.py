"""A fast tensor library that explains itself."""
