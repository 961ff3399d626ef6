"""What the shipped index holds of each release, worked out by walks against many releases of its partners."""
