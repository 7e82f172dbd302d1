"""Reads users' files of posts, labels and reviews."""
