"""Times this package and other libraries in turn, on one thread."""
