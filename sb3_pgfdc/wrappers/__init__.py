"""``VecIntrinsicReward``, and its subclasses for the built-in rewards."""
