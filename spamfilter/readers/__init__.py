"""Read-only input: any file, archive, directory or account. `sources.read_batches` is the entry."""
