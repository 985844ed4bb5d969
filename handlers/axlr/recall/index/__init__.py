"""The search index: derived data, which can always be built again from the store and the workspace.

A scope is what one search may see: one principal's sessions, or one workspace. It holds documents (sessions or
files), which hold chunks. Every statement here blocks, and runs in one of the index's own threads.
"""
