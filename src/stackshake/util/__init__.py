"""Helpers that know nothing of stacks: files, text, versions, secrets and progress."""
