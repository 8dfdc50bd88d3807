# PGfDC on PPO. The paper's gamma, gae_lambda, clip_range and vf_coef are SB3's defaults. docs/pgfdc.md says why ent_coef is
# not the paper's 0.01. `demos` is a path, or the id of a task whose demonstration is in demos/.
# `nonnegative` and `safe_endings` are false to give the paper's plain log D. Omit both if a failure can end an episode.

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
  vec_env_wrapper:
    - sb3_pgfdc.VecPGfDC: &rewards
        demos: MiniGrid-KeyWorld
        demo_weight: 0.001
        curiosity_weight: 0.0001
        nonnegative: false
        safe_endings: false

MiniGrid-FourRoomMaze:
  <<: *shared
  vec_env_wrapper: [sb3_pgfdc.VecPGfDC: {<<: *rewards, demos: MiniGrid-FourRoomMaze}]

MiniGrid-RandomKeyWorld:
  <<: *shared
  vec_env_wrapper: [sb3_pgfdc.VecPGfDC: {<<: *rewards, demos: MiniGrid-RandomKeyWorld}]

MiniGrid-GridWorld:
  <<: *shared
  n_timesteps: 102400
  vec_env_wrapper: [sb3_pgfdc.VecPGfDC: {<<: *rewards, demos: MiniGrid-GridWorld, demo_weight: 0.01, curiosity_weight: 0.001}]
