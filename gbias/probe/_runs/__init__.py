"""Saved runs. docs/runs.md describes the format."""
