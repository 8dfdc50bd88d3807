# pgfdc.yml on the asynchronous schedule (the paper's Algorithm 2).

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
  callback: [sb3_pgfdc.IntrinsicRewardCallback: {asynchronous: true}]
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
