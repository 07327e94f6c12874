"""A file, a folder or a frame becomes one kind of typed table."""
