"""Tensors, the context, and the dispatch of ops."""
