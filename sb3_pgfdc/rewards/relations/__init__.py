"""Relations between observation elements: what one demonstration implies about other initial states."""
