"""What lets a call skip its Python: a walk over all that it can reach, and the checks made from it."""
