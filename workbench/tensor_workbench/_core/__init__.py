"""Tensors, their storage, and the declarations that operators are made from."""
