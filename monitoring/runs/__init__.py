"""The accounts behind a TrainingMonitor: phases, progress, the ends of steps, restarts and peaks."""
