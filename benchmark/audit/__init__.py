"""Finds outliers in images that have no labels and no clean set."""
