"""Collection of episodes from a policy, a list of actions or the keyboard."""
