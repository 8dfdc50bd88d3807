# The rewards of pgfdc.yml, for --algo trpo. Subsampling is off, since it would drop most of the few rewarded steps.

MiniGrid-KeyWorld: &shared
  policy: sb3_pgfdc.PaperPolicy
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_critic_updates: 4
  cg_max_steps: 5
  learning_rate: 0.001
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
