# pgfdc.yml without the demonstration: ICM alone.

MiniGrid-KeyWorld: &shared
  policy: sb3_pgfdc.PaperPolicy
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: 0.001
  ent_coef: 0.05
  target_kl: 0.03
  n_timesteps: 409600
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecICM: {weight: 0.0001, safe_endings: false}]

MiniGrid-FourRoomMaze: *shared
MiniGrid-RandomKeyWorld: *shared

MiniGrid-GridWorld:
  <<: *shared
  n_timesteps: 102400
  vec_env_wrapper: [sb3_pgfdc.VecICM: {weight: 0.001, safe_endings: false}]
