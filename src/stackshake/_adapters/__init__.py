"""The released shapes of classes and functions that have changed since. Only _compat.py leads here."""
