"""Whether versions work together, told offline from recorded results, pins, rules and the index of needs."""
