!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 250
  - - callback
    - - sb3_pgfdc.cli.zoo.supervisor
      - sb3_pgfdc.IntrinsicRewardCallback
  - - ent_coef
    - 0.01
  - - env_wrapper
    - - sb3_pgfdc.MiniGridMap
  - - gae_lambda
    - 0.95
  - - gamma
    - 0.99
  - - learning_rate
    - lin_0.002
  - - n_envs
    - 20
  - - n_epochs
    - 4
  - - n_steps
    - 25
  - - n_timesteps
    - 250000
  - - policy
    - sb3_pgfdc.MapPolicy
  - - vec_env_wrapper
    - - sb3_pgfdc.VecPGfDCPlus:
          clone_last: 12
          demos:
          - /tmp/example/demos/map.npz
          effects: false
          milestone_weight: 0
