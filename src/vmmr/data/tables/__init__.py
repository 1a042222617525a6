"""Read tables as people save them: their rows, their numbers and their box columns."""
