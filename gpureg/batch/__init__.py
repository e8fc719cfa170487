"""Registering many pairs, each into a folder of its own, and doing only what is missing."""
