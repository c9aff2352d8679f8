"""The eager tensor runtime."""
