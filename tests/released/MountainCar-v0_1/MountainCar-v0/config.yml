!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 100
  - - callback
    - - sb3_pgfdc.IntrinsicRewardCallback
      - sb3_pgfdc.zoo.FinalEvaluation
  - - ent_coef
    - 0.01
  - - gae_lambda
    - 0.95
  - - gamma
    - 0.99
  - - learning_rate
    - lin_0.001
  - - n_envs
    - 4
  - - n_epochs
    - 4
  - - n_steps
    - 50
  - - n_timesteps
    - 50000
  - - normalize
    - gamma: 0.99
      norm_obs: true
      norm_reward: true
  - - policy
    - sb3_pgfdc.FourierPolicy
  - - policy_kwargs
    - net_arch:
      - 16
  - - vec_env_wrapper
    - - sb3_pgfdc.VecPGfDCPlus:
          demos:
          - demos/MountainCar-v0.npz
