"""The inverted-list store."""
