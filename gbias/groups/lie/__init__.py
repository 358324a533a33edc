"""Compact Lie groups, whose elements are matrices."""
