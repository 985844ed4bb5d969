"""Long fault runs, outside the quick suite. docs/testing.md describes them."""
