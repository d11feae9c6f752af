"""The dispatcher: which kernel serves a call, and why."""
