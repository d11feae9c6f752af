"""Users' own operators, kernels and dispatch modes."""
