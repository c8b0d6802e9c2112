"""Many e-graphs at once: finding them, benchmarking extractors on them, comparing the results."""
