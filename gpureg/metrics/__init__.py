"""Similarity metrics. Each is a small frozen object that carries its own settings."""
