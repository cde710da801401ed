"""Versions that the server and every site must share."""

VERSION = "0.2.0"

# Raise it when a message or a step of the secure sum changes meaning.
PROTOCOL = 7
