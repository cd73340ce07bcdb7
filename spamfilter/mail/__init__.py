"""Bytes to `Message`, and a verdict spliced into bytes."""
