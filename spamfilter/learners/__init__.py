"""Learning algorithms, independent of mail and I/O."""
