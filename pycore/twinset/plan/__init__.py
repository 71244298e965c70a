"""Which rows make up which batch, on which rank, and where a pass stands."""
