"""`axlrctl console`: a page on loopback, and the small server that carries its requests to the service."""
