"""The relay that publishes the log to a Kafka topic, and the reader of that topic."""
