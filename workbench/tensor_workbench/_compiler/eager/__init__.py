"""Eager operators whose signature repeats skip their decomposition, and run the very kernels that it would."""
