"""A compiled call whose Python does not run: guards find its tensors, and one generated function does its work."""
