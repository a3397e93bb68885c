"""Reconciles Certifications: the I/O around the decisions of the folders below it."""
