"""MQTT: the link to the broker, and the messages that cross it."""
