"""`tapewatch top`."""
