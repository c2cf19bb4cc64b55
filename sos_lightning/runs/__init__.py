"""Run folders, provenance and multi-stage recipes."""
