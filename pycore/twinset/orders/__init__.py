"""Which row comes at which position. The arithmetic is a stored format."""
