"""Finding the release of one package at which a stack or pair turns."""
