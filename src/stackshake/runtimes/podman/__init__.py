"""The `podman` runtime: the `docker` runtime's store and launcher, on Podman's API."""
