"""Surrogates: regressions that predict some of an objective's scores. They know nothing of images."""
