"""The language model: one protocol, and its two back ends."""
