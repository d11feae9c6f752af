"""From a tape to fused kernels, and one function that runs them."""
