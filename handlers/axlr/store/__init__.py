"""Durable state: the tables, the transactions that change them, and the readers of what is committed."""
