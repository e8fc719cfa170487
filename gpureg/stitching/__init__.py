"""Stitching: open a scan, measure its seams, place its tiles, and fuse them."""
