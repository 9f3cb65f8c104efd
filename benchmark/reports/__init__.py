"""Scores for people: their wording, and self-contained HTML pages."""
