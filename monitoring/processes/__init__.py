"""Carries metrics from the processes of a job to one that merges them. `tapewatch run` and the fixture use it."""
