"""Immutable, lazy views of other datasets."""
