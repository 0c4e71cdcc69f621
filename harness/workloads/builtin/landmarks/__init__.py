"""The sign recogniser."""
