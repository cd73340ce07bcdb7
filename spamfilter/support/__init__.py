"""Plumbing that knows nothing of mail: text encodings, CSV, files and worker processes."""
