"""The table of one feature vector a clip, and its cache."""
