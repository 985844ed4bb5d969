"""Search over sessions and the workspace. `axlr.recall.service.Recall` is the way in."""
