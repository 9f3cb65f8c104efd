"""The second track: how far samples from one starting noise spread."""
