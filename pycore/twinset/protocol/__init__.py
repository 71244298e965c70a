"""The two kinds of dataset, which every source and view is written to."""
