"""What the cases say about a post with no model call: precedent, the prior and the nearest cases."""
