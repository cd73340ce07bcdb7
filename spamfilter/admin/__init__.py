"""The workflows of `setup`, `doctor`, `review` and `digest`."""
