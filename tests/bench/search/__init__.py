"""Measurements of search: `quality` for recall, `speed` for latency and the cost of indexing."""
