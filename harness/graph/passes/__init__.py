"""The rewrites that every captured graph goes through."""
