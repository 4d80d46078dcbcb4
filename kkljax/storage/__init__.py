"""Fitted objects in files."""
