# PGfDC+ on DQN, for `sb3-pgfdc train --algo dqn`. docs/cli.md explains how an entry is selected.

minigrid:
  policy: sb3_pgfdc.RouteQPolicy
  n_envs: 20
  n_steps: 3
  train_freq: 2
  batch_size: 128
  buffer_size: 100000
  learning_starts: 500
  target_update_interval: 500
  learning_rate: lin_0.001
  gamma: 0.97
  exploration_initial_eps: 0.3
  exploration_fraction: 0.5
  exploration_final_eps: 0.05
  n_timesteps: 250000
  env_wrapper: sb3_pgfdc.MiniGridView
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

default: &default
  policy: sb3_pgfdc.AutoDQNPolicy
  n_envs: 4
  n_steps: 8
  train_freq: 1
  batch_size: 128
  buffer_size: 100000
  learning_starts: 500
  target_update_interval: 500
  learning_rate: lin_0.001
  gamma: 0.99
  exploration_initial_eps: 0.3
  exploration_fraction: 0.2
  exploration_final_eps: 0.01
  n_timesteps: 100000
  policy_kwargs: {net_arch: [128, 128], optimizer_kwargs: {fused: true}}
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

table:
  <<: *default
  policy: sb3_pgfdc.TablePolicy
  n_steps: 1
  batch_size: 256
  learning_starts: 100
  target_update_interval: 8
  learning_rate: lin_0.05
  gamma: 0.97
  exploration_initial_eps: 0.1
  policy_kwargs: {}
