"""Data without policy: the records, and what is kept of Nodes, pods and Workflows."""
