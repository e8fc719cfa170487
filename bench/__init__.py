"""Benchmarks. See docs/figures.md for what each one measures."""
