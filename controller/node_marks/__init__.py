"""Puts each node's result on its Node."""
