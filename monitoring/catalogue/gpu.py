"""The built-in metrics of GPUs."""
