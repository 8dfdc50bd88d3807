"""The tracking teacher: feedback around the demonstration, from a learned model of the dynamics."""
