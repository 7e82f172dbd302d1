"""Kafka: agents, acknowledgement, event formats, dead letters and the local broker."""
