"""DVC stages, project editing, studies, and the commands that need no project."""
