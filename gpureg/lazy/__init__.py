"""Arrays whose values are read or computed a box at a time."""
