"""Tiers, the training loop, scoring, reports and the command line."""
