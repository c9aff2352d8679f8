"""The built-in metrics of a job that `tapewatch run` watches."""
