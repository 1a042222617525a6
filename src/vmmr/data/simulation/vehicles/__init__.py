"""Procedural vehicle meshes, and a loader for OBJ and GLB files."""
