"""Optimizers. They work on plain arrays and know nothing of images."""
