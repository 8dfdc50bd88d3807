# The PGfDC paper's A2C baseline, for --algo a2c. Without normalized advantages it learns far more slowly.

MiniGrid-KeyWorld: &shared
  policy: sb3_pgfdc.PaperPolicy
  n_envs: 16
  n_steps: 16
  learning_rate: 0.001
  use_rms_prop: false
  gae_lambda: 0.95
  normalize_advantage: true
  ent_coef: 0.05
  n_timesteps: 409600

MiniGrid-FourRoomMaze: *shared
MiniGrid-RandomKeyWorld: *shared
MiniGrid-GridWorld: {<<: *shared, n_timesteps: 102400}
