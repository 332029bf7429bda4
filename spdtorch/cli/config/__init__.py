"""Composing, checking and showing a command's options."""
