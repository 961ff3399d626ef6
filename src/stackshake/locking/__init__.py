"""From a stack's versions to every package pinned with its hash."""
