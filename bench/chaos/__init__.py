"""Drives Certifications through real Argo under seeded faults, and checks four invariants."""
