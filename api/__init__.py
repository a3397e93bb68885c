"""The Certification, its status and its results, as data."""
