"""A platform's own events in, posts and reviews out. Nothing here talks to Kafka or loads a model."""
