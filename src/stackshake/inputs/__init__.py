"""The files in which people keep an environment: requirements.txt, uv.lock, pyproject.toml, conda's."""
