"""The accounts behind a TrainingMonitor: phases, progress, restarts and peaks."""
