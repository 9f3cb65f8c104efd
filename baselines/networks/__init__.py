"""The published networks, from the `tiny` size to the `paper` size. Images are [B, 3, S, S] in [−1, 1]."""
