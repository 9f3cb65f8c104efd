"""From a request to a run's folder: plan, train, sample, score."""
