"""Places where a stack's probe agent runs: the host, a virtual environment or a container."""
