"""The static page of the board."""
