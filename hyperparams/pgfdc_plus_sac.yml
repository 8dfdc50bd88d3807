# PGfDC+ on SAC, which `sb3-pgfdc train` picks for the entries relational and goal. pgfdc_plus.yml says more.

default: &default
  policy: sb3_pgfdc.GuidedPolicy
  n_envs: 8
  n_steps: 5
  train_freq: 1
  gradient_steps: 2
  batch_size: 128
  buffer_size: 100000
  learning_starts: 0
  learning_rate: 0.001
  tau: 0.02
  gamma: 0.99
  ent_coef: auto_0.01
  n_timesteps: 50000
  policy_kwargs: {net_arch: [128, 128], optimizer_kwargs: {fused: true}}
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

# Continuous control from vectors, with a demonstration. The policy computes the shaping reward from its relations, and
# ent_coef weighs its behavior cloning.
relational:
  policy: sb3_pgfdc.RelationalPolicy
  n_envs: 4
  train_freq: 1
  gradient_steps: 1
  batch_size: 128
  buffer_size: 200000
  learning_starts: 0
  learning_rate: 0.001
  tau: 0.02
  gamma: 0.97
  ent_coef: 1.0
  n_timesteps: 50000
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz, milestone_weight: 0, novelty_weight: 0}]

# A goal env without a demonstration. The command sets learning_starts to one episode of each env.
goal: {<<: *default, n_envs: 4, n_steps: 1, gradient_steps: 1, gamma: 0.98, replay_buffer_class: HerReplayBuffer, learning_starts: 4000}
