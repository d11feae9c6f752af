"""Sources of events other than the engine: the profiler, the NaN finder and real PyTorch."""
