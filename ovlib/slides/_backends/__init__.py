"""One backend for each family of image formats."""
