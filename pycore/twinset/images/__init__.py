"""From encoded images or pixel arrays to batches of one size."""
