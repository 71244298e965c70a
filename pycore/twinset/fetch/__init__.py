"""Turning planned rows into batches, in this process or in workers."""
