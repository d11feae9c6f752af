"""CUDA kernels: Numba-CUDA source that is generated from programs, and runs on a GPU or on the emulator.

Only `hardware` and `ptx` import CuPy and Numba-CUDA.
"""
