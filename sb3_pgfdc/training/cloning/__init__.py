"""Behavior cloning on demonstrations, on a teacher's labels, and on the agent's own steps (self-imitation learning)."""
