"""Many sources: solving them in batches that fit the memory."""
