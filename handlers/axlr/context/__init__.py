"""What the model sees: the system prompt, the context rail, the one projection of history, and compaction."""
