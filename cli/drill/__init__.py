"""`tapewatch drill`."""
