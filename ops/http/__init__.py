"""The HTTP role: the API, OpenAI's moderation route, and the review console."""
