# PGfDC+ on PPO. `sb3-pgfdc train` selects one of the lowercase entries by the kind of env, and fills in `demos`:
#   map        MiniGrid's partial view, with a constant mission
#   missions   the same, with a mission that changes between episodes
#   minigrid   the same, with --policy route
#   atari      an Atari screen
#   objects_screen, objects_grid, objects
#              any other image, grid of integers or vector in which ObjectPolicy may find objects
#   masked     a vector and action masks
#   grid       any other image or grid of integers
#   default    any other observation
# From an entry that names the env, it takes only n_timesteps. docs/cli.md has the table for all algorithms.
# `python -m rl_zoo3.train` uses the whole entry that names the env. There, `demos` is a path or the id of a task in demos/.

minigrid: &minigrid
  policy: sb3_pgfdc.RoutePolicy
  n_envs: 20
  n_steps: 25
  batch_size: 250
  n_epochs: 4
  learning_rate: lin_0.002
  gamma: 0.97
  gae_lambda: 0.95
  ent_coef: 0.01
  n_timesteps: 250000
  env_wrapper: sb3_pgfdc.MiniGridView
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

map: &map
  <<: *minigrid
  policy: sb3_pgfdc.MapPolicy
  gamma: 0.99
  env_wrapper: sb3_pgfdc.MiniGridMap
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz, milestone_weight: 0, effects: false}]

# Imitate only the last steps of an episode, since earlier ones may be unrelated to its mission.
missions:
  <<: *map
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz, milestone_weight: 0, effects: false, clone_last: 12}]

default: &default
  policy: sb3_pgfdc.AutoPolicy
  n_envs: 4
  n_steps: 50
  batch_size: 100
  n_epochs: 4
  learning_rate: lin_0.001
  gamma: 0.99
  gae_lambda: 0.95
  ent_coef: 0.01
  n_timesteps: 100000
  normalize: {norm_obs: false, norm_reward: true}
  policy_kwargs: {optimizer_kwargs: {eps: 1.0e-5, fused: true}}
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

grid: &grid
  <<: *default
  policy: sb3_pgfdc.GridPolicy
  n_envs: 20
  n_steps: 25
  batch_size: 250
  learning_rate: lin_0.002
  gamma: 0.97
  n_timesteps: 250000
  policy_kwargs: {}
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz, effects: true}]

objects: {<<: *default, policy: sb3_pgfdc.ObjectPolicy}
objects_grid: {<<: *grid, policy: sb3_pgfdc.ObjectPolicy}
objects_screen: {<<: *grid, policy: sb3_pgfdc.ObjectPolicy, frame_stack: 2}

# Masks make the last actions of a task rare, so exploration has to last. The command substitutes the maskable policy.
masked:
  <<: *default
  policy: sb3_pgfdc.ObjectPolicy
  policy_kwargs: {net_arch: [64], activation_fn: torch.nn.ReLU, features_extractor_kwargs: {waves: 0}, optimizer_kwargs: {eps: 1.0e-5, fused: true}}
  n_envs: 8
  n_steps: 32
  batch_size: 128
  n_epochs: 8
  learning_rate: lin_0.003
  gamma: 0.95
  ent_coef: 0.06

atari:
  policy: sb3_pgfdc.AutoPolicy
  policy_kwargs: {net_arch: []}
  n_envs: 8
  n_steps: 128
  batch_size: 256
  n_epochs: 1
  learning_rate: lin_0.00025
  clip_range: 0.1
  ent_coef: 0.001
  n_timesteps: 300000
  frame_stack: 4
  env_wrapper: sb3_pgfdc.adapt
  gamma: 0.99
  normalize: {norm_obs: false, norm_reward: true}
  callback: sb3_pgfdc.IntrinsicRewardCallback
  vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: demo.npz}]

# Tasks with a bundled demonstration.

MiniGrid-GridWorld:
  {<<: *minigrid, n_timesteps: 5000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-GridWorld}]}
MiniGrid-KeyWorld:
  {<<: *minigrid, n_timesteps: 20000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-KeyWorld}]}
MiniGrid-FourRoomMaze:
  {<<: *minigrid, n_timesteps: 20000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-FourRoomMaze}]}
MiniGrid-LavaCrossingS9N1-v0:
  {<<: *minigrid, n_timesteps: 60000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-LavaCrossingS9N1-v0}]}
MiniGrid-RandomKeyWorld:
  {<<: *minigrid, n_timesteps: 100000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-RandomKeyWorld}]}
MiniGrid-KeyCorridorS3R3-v0:
  {<<: *minigrid, n_timesteps: 80000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-KeyCorridorS3R3-v0}]}
MiniGrid-MultiRoom-N6-v0:
  {<<: *minigrid, n_timesteps: 100000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-MultiRoom-N6-v0}]}
MiniGrid-KeyCorridorS4R3-v0:
  {<<: *minigrid, n_timesteps: 250000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-KeyCorridorS4R3-v0}]}
MiniGrid-ObstructedMaze-2Dlh-v0:
  {<<: *minigrid, n_timesteps: 250000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-ObstructedMaze-2Dlh-v0}]}
MiniGrid-KeyCorridorS6R3-v0:
  {<<: *minigrid, n_timesteps: 500000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-KeyCorridorS6R3-v0}]}
MiniGrid-ObstructedMaze-2Dlhb-v1:
  {<<: *minigrid, n_timesteps: 1000000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MiniGrid-ObstructedMaze-2Dlhb-v1}]}
MountainCar-v0:
  {<<: *default, n_timesteps: 50000, vec_env_wrapper: [sb3_pgfdc.VecPGfDCPlus: {demos: MountainCar-v0}]}
