"""Errors, devices, threads, the memory budget and the disk cache."""
