"""The CPU's compiled kernels, and the threads that they share."""
