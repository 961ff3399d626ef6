"""The files in which people keep an environment, read as their installers read them, and rewritten."""
