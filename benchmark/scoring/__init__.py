"""Scores generated images against the clean inliers of a data set."""
