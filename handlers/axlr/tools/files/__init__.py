"""Reading, writing and editing files in the workspace."""
