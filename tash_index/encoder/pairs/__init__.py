"""Learning a linear map from labelled pairs, and judging it on held-out ones."""
