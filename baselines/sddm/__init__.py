"""SDDM (Sun et al., 2023): a discrete diffusion whose network gives an unnormalised log-probability."""
