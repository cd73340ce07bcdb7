"""Measuring the filter on labelled mail, with throw-away models."""
