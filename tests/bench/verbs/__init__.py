"""Times every verb on every transport. docs/testing.md says how to run it."""
