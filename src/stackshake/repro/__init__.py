"""From a report's reading to its environment, probed, and to what that says of the reported failure."""
