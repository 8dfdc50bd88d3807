ReleasedChain-v0:
  batch_size: 256
  buffer_size: 100000
  callback: sb3_pgfdc.IntrinsicRewardCallback
  env_wrapper:
  - sb3_pgfdc.adapt
  exploration_final_eps: 0.01
  exploration_fraction: 0.2
  exploration_initial_eps: 0.1
  gamma: 0.97
  learning_rate: lin_0.05
  learning_starts: 100
  n_envs: 4
  n_steps: 1
  n_timesteps: 100000
  policy: sb3_pgfdc.TablePolicy
  policy_kwargs: {}
  target_update_interval: 8
  train_freq: 1
  vec_env_wrapper:
  - sb3_pgfdc.VecPGfDCPlus:
      demos:
      - /tmp/example/demos/table.npz
