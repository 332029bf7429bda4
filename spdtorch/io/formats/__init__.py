"""One module for each file format. Adding a module here adds the format.

A module defines ``NAME``, ``EXTENSIONS`` (lower case), ``recognises(head)``, which judges the file's first
64 kB, and ``read(path) -> Recording``. It raises ``DataError`` with the cause and the cure; the caller adds
the file's name.
"""
