"""Datasets on disk in twinset's own format, which docs/formats.md describes."""
