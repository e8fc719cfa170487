"""One module a family of image files, each with `read(path, axes)` and `write(path, image)`."""
