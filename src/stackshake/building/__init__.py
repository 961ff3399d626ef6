"""From a lock to a Dockerfile and an image."""
