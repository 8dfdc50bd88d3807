"""The callback, and the trainer that it attaches to each wrapper to compute bonuses, update rewards and run hooks."""
