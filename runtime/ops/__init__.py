"""The built-in ops, one module for each family."""
