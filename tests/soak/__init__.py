"""Posts and reviews through three workers on PostgreSQL and real Kafka, under seeded kills and outages."""
