"""A platform's own events in, posts and reviews out. Nothing here talks to Kafka or loads a model."""

from stream.formats.decoders import PostDecoder, ReviewDecoder
from stream.formats.draft import PostEvent, Skip, outcome
from stream.formats.settings import InputSettings, ReviewInputSettings

__all__ = ["InputSettings", "PostDecoder", "PostEvent", "ReviewDecoder", "ReviewInputSettings", "Skip", "outcome"]
