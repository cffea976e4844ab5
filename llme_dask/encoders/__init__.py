"""Finds sentence encoders and runs them on words. docs/knowledge.md describes both."""
