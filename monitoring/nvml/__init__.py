"""Which GPUs are a job's, and what NVML tells of them."""
