"""Kernels on plain buffers. Internal to Tensor Workbench: no name here is a public interface."""
