"""How an op comes to run: contexts, devices, the measured entry, executors, placement, cancellation and faults."""
