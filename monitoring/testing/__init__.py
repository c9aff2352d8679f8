"""Assertions on metrics, for tests."""
