"""Sweeps and shards: many jobs on one machine or on a cluster."""
