"""Studies: methods compared over many runs, all of which advance together."""
