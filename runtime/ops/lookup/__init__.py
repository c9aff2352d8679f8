"""The ops that find, take or place elements by their positions."""
