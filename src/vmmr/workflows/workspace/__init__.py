"""Create a project, and edit its datasets, presets and studies."""
