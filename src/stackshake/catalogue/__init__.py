"""What is known as data: failures, components, probes, rules between two sides, releases and recipes."""
