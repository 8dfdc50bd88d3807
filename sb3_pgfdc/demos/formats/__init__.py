"""Readers of demonstration formats, and the parsing of per-step arrays that they share."""
