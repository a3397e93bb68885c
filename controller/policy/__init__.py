"""Keeps a fleet certified, by making Certifications for the nodes that are due."""
