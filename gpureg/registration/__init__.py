"""Registration of one image to another: pyramid, proposals, search, refinement and verdict."""
