# CRW with the CRW paper's settings, for --algo dqn. All four MountainCar configs share one DQN set-up.

MountainCar-v0:
  policy: sb3_pgfdc.KaimingQPolicy
  n_envs: 1
  n_timesteps: 200000
  learning_rate: 0.001
  gamma: 0.98
  batch_size: 128
  buffer_size: 100000
  replay_buffer_kwargs: {handle_timeout_termination: false}
  learning_starts: 128
  train_freq: 1
  target_update_interval: 100
  exploration_fraction: 0.2
  exploration_final_eps: 0.01
  policy_kwargs: "dict(net_arch=[256, 128], optimizer_kwargs=dict(fused=True))"
  callback:
    - sb3_pgfdc.IntrinsicRewardCallback
    - sb3_pgfdc.RunningRewardCallback:
        max_episodes: 1000
  vec_env_wrapper:
    - sb3_pgfdc.VecCRW:
        weight: 1.0
        learning_rate: 0.00001
        learn_every: 1
        scale_inputs: false
        paper_encoder: true
        safe_endings: false
