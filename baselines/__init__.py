"""The method contract, the networks and the built-in methods."""
