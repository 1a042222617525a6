"""Configuration, stored formats, the taxonomy and utilities. Imports no other vmmr package."""
