"""From a lock to a Dockerfile: templates, layers and base names. No Docker client is imported."""
