"""The least change that lets a package move: finding it, and trying it for real."""
