"""Sources of events other than the engine: the Python interpreter, magic-trace and PyTorch."""
