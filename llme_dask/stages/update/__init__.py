"""Stages that make a version from the last one, when few words have changed. docs/updates.md gives the method."""
