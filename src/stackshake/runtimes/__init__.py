"""Ways to make a stack exist on a runner: as an image, or as a virtual environment."""
