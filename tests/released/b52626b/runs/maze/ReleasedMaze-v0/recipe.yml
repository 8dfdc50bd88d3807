ReleasedMaze-v0:
  batch_size: 128
  buffer_size: 100000
  callback: sb3_pgfdc.IntrinsicRewardCallback
  ent_coef: auto_0.01
  env_wrapper:
  - sb3_pgfdc.adapt
  gamma: 0.99
  gradient_steps: 1
  learning_rate: 0.001
  learning_starts: 0
  n_envs: 8
  n_steps: 5
  n_timesteps: 20000
  policy: sb3_pgfdc.GuidedPolicy
  policy_kwargs:
    net_arch:
    - 128
    - 128
    optimizer_kwargs:
      fused: true
  tau: 0.02
  train_freq: 2
  vec_env_wrapper:
  - sb3_pgfdc.VecPGfDCPlus:
      demos:
      - /tmp/example/demos/maze.npz
