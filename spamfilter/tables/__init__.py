"""CSV input and evaluation for the tabular learners, and belief network file formats."""
