"""Traces: the model, the views that are functions of it, and its file formats."""
