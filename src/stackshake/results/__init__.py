"""What a run records, and what is done with the records."""
