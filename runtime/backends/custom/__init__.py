"""Devices that users write, and the parallel device, which is one of them."""
