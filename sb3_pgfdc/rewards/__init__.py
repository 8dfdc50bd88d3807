"""Intrinsic rewards, one per module. A reward scores and learns from batches, independently of any ``VecEnv`` or callback."""
