"""What differs between operating systems.

Each module here is one interface, with the same names in `posix` and in `windows`. The `posix` one documents them, and
the `windows` one says only what is different. The choice is made once, on import.
"""
