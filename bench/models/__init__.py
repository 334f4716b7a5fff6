"""Races on real models and whole files."""
