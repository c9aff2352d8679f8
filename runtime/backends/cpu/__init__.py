"""The CPU backend: kernels on NumPy arrays, one family to a file."""
