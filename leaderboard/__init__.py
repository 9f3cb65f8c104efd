"""The schema of results. Nothing here imports torch."""
