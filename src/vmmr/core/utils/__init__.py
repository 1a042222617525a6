"""File, cache, console, process and threading utilities."""
