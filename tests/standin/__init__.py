"""A stand-in for CuPy that runs the unchanged CUDA source on the CPU."""
