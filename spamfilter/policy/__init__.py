"""Everything that overrides a score, as one ordered list of rules for every interface."""
