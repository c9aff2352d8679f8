"""Watches a job from outside: starts it, gathers the metrics of its processes, and tells how it ended."""
