"""τLDR (Campbell et al., arXiv 2205.14987), with the samplers of Zhang et al. (arXiv 2311.03886)."""
