"""Finite groups, whose elements are indices."""
