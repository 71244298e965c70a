"""The nodes behind every dataset, and what follows from how they are connected."""
