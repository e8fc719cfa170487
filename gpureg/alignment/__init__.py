"""The one alignment core: propose, refine and assess, for a set of image pairs in shared launches.

A whole image, a seam between two tiles and a frame of a movie are all pairs, and one pair is a set of
one. Every array has a row for each pair. Pairs that are decided drop out and the rest go on together,
and no pair's result depends on which others are in its set.
"""
