"""Python's `if`, `while` and `for` on traced tensors.

While tracing, each of the user's functions is replaced by a copy in which calls, branches and loops go through
`operators`. These do just what Python would, until they meet a traced tensor.
"""
