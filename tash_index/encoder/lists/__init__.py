"""The model behind the inverted lists: centroids, the frame that codes residuals, and their training."""
