ReleasedChain-v0:
  batch_size: 100
  callback: sb3_pgfdc.IntrinsicRewardCallback
  ent_coef: 0.01
  env_wrapper:
  - sb3_pgfdc.adapt
  gae_lambda: 0.95
  gamma: 0.99
  learning_rate: lin_0.001
  n_envs: 4
  n_epochs: 4
  n_steps: 50
  n_timesteps: 100000
  normalize:
    norm_obs: false
    norm_reward: true
  policy: sb3_pgfdc.AutoPolicy
  policy_kwargs:
    optimizer_kwargs:
      eps: 1.0e-05
      fused: true
  vec_env_wrapper:
  - sb3_pgfdc.VecPGfDCPlus:
      demos:
      - /tmp/example/demos/normalized.npz
