"""Model providers: the catalogue, and one module for each wire."""
