"""Files: images with their geometry, transforms and tables."""
