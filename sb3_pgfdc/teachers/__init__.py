"""Teachers: controllers derived from demonstrations, which supply training episodes or action labels to the network."""
