"""From matrix.yaml to the stacks and pairs under test."""
