# PGfDC+ on A2C, for `sb3-pgfdc train --algo a2c`. docs/cli.md explains how an entry is selected.

minigrid:
  policy: sb3_pgfdc.RoutePolicy
  n_envs: 20
  n_steps: 10
  learning_rate: lin_0.002
  use_rms_prop: false
  gamma: 0.97
  gae_lambda: 0.95
  ent_coef: 0.001
  n_timesteps: 250000
  env_wrapper: sb3_pgfdc.MiniGridView
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

default:
  policy: sb3_pgfdc.AutoPolicy
  n_envs: 8
  n_steps: 10
  learning_rate: lin_0.001
  use_rms_prop: false
  gamma: 0.99
  gae_lambda: 0.95
  n_timesteps: 100000
  normalize: {norm_obs: false, norm_reward: true}
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]
