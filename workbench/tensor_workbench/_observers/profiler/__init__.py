"""`wb.magic_trace`: the ring recorder, with Python's calls and allocations, and the magic-trace program."""
