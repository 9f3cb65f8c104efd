"""Discrete diffusion on two-dimensional toy distributions."""
