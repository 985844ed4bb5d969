"""A whole store at once, from outside a server: backup, restore and copy.

A `Dump` is every row as of one moment. It comes from a store (`source`) or a backup (`archive`), and goes to a backup
or a store (`target`). It has the same form for both databases, so either restores the other's backup.
"""
