"""The `docker` runtime: an image for each stack, and a container for each sandbox."""
