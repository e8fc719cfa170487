"""Images, grids, transforms and motion models.

Points are (x, y[, z]); arrays are indexed [z, ]y, x; pixel centres lie at integers; a matrix maps
fixed to moving.
"""
