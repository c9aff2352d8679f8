"""The trainer's data: labelled examples in memory, and the readers of tables, `.npz` archives and IDX folders."""
