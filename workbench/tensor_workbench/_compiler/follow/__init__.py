"""A compiled call whose Python runs: operators only note themselves, and a flush finds their fused plan."""
