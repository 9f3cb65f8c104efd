"""Reads image sources, mixes them into scenarios, and writes, verifies and loads shards."""
