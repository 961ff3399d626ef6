"""What runs inside a stack: Python 3.9 or later, the standard library, and the packages under test."""
