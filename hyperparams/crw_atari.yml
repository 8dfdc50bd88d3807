# CRW on pixels, for --algo ppo --env ALE/MontezumaRevenge-v5. It needs the atari extra.
# The 64 workers, PPO's learning rate and the 300 episodes are the CRW paper's. It gives no other setting.

atari:
  policy: CnnPolicy
  n_envs: 64
  n_steps: 32
  batch_size: 256
  n_epochs: 1
  learning_rate: 0.00001
  ent_coef: 0.001
  clip_range: 0.1
  n_timesteps: 1000000
  frame_stack: 4
  # A v5 game skips four frames itself.
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper:
        frame_skip: 1
        terminal_on_life_loss: false
  callback:
    - sb3_pgfdc.IntrinsicRewardCallback
    - sb3_pgfdc.RunningRewardCallback:
        max_episodes: 300
  vec_env_wrapper:
    - sb3_pgfdc.VecCRW:
        weight: 1.0
        learning_rate: 0.0001
        learn_every: 256
        batch_size: 64
        paper_encoder: true
        safe_endings: false
