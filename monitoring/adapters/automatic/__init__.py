"""How `tapewatch run` watches a program that has not been edited.

Each module's `install()` is called when the program has imported that framework. What it installs records nothing
while the program has a monitor or an adapter of its own.
"""
