"""Showing one recording, as a page that plays it or as a strip of frames."""
