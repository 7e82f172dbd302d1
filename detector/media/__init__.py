"""Turns a post into what the model sees: its text, and its images as a person would see them."""
