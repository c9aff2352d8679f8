"""Where ops run. Each backend implements `execution.backend.Backend`."""
