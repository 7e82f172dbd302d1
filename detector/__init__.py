"""A post in, a verdict out."""
