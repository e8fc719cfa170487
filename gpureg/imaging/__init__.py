"""Image operations, written once on top of the backend protocol."""
