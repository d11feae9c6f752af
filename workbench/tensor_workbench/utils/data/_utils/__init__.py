"""The parts of a loader: collation, fetching, and both ends of its worker processes."""
