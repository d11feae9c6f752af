"""`wb.find_nans`: the hunt, which serves any tensor library, its advice, and the engine's values."""
