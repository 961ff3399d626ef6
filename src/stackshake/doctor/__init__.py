"""Probing environments that exist on this machine: `doctor`, `drill` and `hardware`."""
