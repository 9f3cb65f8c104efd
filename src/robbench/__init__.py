"""A benchmark for generative models trained on images that contain outliers."""

__version__ = "0.1.0"
