"""One reader for each form in which people keep images. Each returns `Contents`."""
