"""`web_read`: a page as Markdown, from URLs and addresses that the rules admit."""
