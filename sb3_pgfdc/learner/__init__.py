"""The learner for continuous control from one demonstration: a SAC policy, its replay buffer and its training hook."""
