"""The writers of release_index.zip and torch_symbols.zip, which read only what those lack."""
