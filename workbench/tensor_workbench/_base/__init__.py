"""What every layer shares: errors, dtypes, source locations and events."""
