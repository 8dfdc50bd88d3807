"""Object-centric policies for PPO: object discovery, a learned motion model, and the selection of a target object."""
