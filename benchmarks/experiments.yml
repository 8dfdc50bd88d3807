# The jobs of `python -m benchmarks.table`. Everything that goes into a job's config is hashed into the name of its result.
#
# A method has these keys, all optional:
#   runner       the function that runs a job (default: train on the RL Zoo entry as it is)
#   algo         RL Zoo's name of the algorithm (default: ppo)
#   config       a file in hyperparams/
#   entry        the entry of that file to use for every task
#   set          keys of the job's config to replace; null removes one
#   wrapper      arguments of the entry's reward wrapper to replace
#   demos        the demonstration to record for each seed (see demonstrations.py and robots/demonstrators.py)
#   step_factor  a factor on the experiment's steps
#   baselines    methods that the runner also trains
# For the runners that use `sb3-pgfdc train`, which selects its own entry:
#   reward       the value of --reward
#   peer         the name and the arguments of a reward of RLeXplore, which replaces ours
#   overrides    fields of RunConfig, for ablations. Dicts under `hyperparams` are merged into the entry's.
# For the report:
#   offline      the method takes no training steps in the environment
#   actor        what acts, unless the results record it (default: network)
#   teacher      the name of the teacher, unless the results record it
#   demonstrator who made the demonstration that the entry itself names
methods:
  Demonstrator: &demonstrator {runner: benchmarks.baselines.run_demonstrator_job, demos: solver, offline: true, actor: script}
  Suboptimal demonstrator: {<<: *demonstrator, demos: clumsy}
  Random policy: {runner: benchmarks.baselines.run_random_policy_job, offline: true, actor: random actions}
  PPO: {config: ppo.yml}
  A2C: {config: a2c.yml, algo: a2c}
  PGfDC, no demonstration: {config: pgfdc_no_demo.yml}
  PGfDC: &pgfdc {config: pgfdc.yml, demonstrator: script}
  PGfDC, asynchronous: {<<: *pgfdc, config: pgfdc_async.yml}
  PGfDC on TRPO: {<<: *pgfdc, config: pgfdc_trpo.yml, algo: trpo}
  Style:
    <<: *pgfdc
    runner: benchmarks.style.run_style_job
    baselines: [PPO, A2C]
    set: {routes: [route along the walls, other route along the walls, route through the middle]}

  CRW: {config: crw.yml, algo: dqn}
  RND: {config: rnd.yml, algo: dqn}
  UCB: {config: ucb.yml, algo: dqn}
  Epsilon-greedy: {config: epsilon_greedy.yml, algo: dqn}
  Constant bonus: {config: crw.yml, algo: dqn, set: &constant {vec_env_wrapper: [sb3_pgfdc.VecConstant: {weight: 1.0, safe_endings: false}]}}
  Epsilon-greedy, tuned:
    config: epsilon_greedy.yml
    algo: dqn
    set: &tuned
      policy: MlpPolicy
      n_envs: 4
      normalize: {norm_obs: true, norm_reward: false}
      learning_rate: lin_0.001
      gamma: 0.99
      n_steps: 5
      buffer_size: 20000
      replay_buffer_kwargs: null
      learning_starts: 1000
      target_update_interval: 1000
      exploration_fraction: 0.01
      exploration_final_eps: 0.001
      policy_kwargs: "dict(net_arch=[128, 128], optimizer_kwargs=dict(fused=True))"
  CRW, tuned: &crw
    config: crw.yml
    algo: dqn
    set: &tuned_crw
      <<: *tuned
      vec_env_wrapper: [sb3_pgfdc.VecCRW: {weight: 1.0, learning_rate: 0.00003, learn_every: 16, scale_inputs: false, safe_endings: false}]
  RND, tuned: &rnd {config: rnd.yml, algo: dqn, set: *tuned, wrapper: {learning_rate: 0.0003, learn_every: 16}}
  UCB, tuned: {config: ucb.yml, algo: dqn, set: {<<: *tuned, policy: sb3_pgfdc.UCBPolicy}}
  Constant bonus, tuned: {config: crw.yml, algo: dqn, set: {<<: [*tuned, *constant]}}
  16 features: {<<: *crw, wrapper: {features: 16}}
  128 features: {<<: *crw, wrapper: {features: 128}}
  Temperature 0.1: {<<: *crw, wrapper: {temperature: 0.1}}
  Temperature 10: {<<: *crw, wrapper: {temperature: 10}}
  Batch of 32: {<<: *crw, wrapper: {batch_size: 32}}
  Batch of 256: {<<: *crw, wrapper: {batch_size: 256}}
  A tenth of the learning rate: {<<: *crw, wrapper: {learning_rate: 0.000003}}
  Ten times the learning rate: {<<: *crw, wrapper: {learning_rate: 0.0003}}
  No restart: {<<: *crw, wrapper: {restart_threshold: 0}}
  Restart below 5: {<<: *crw, wrapper: {restart_threshold: 5}}
  CRW, rescored: {<<: *crw, set: {<<: *tuned_crw, callback: &rescored [sb3_pgfdc.IntrinsicRewardCallback, benchmarks.rescoring.Rescoring,
                                                                       sb3_pgfdc.RunningRewardCallback: {max_episodes: 1000}]}}
  RND, rescored: {<<: *rnd, set: {<<: *tuned, callback: *rescored}}
  CRW on pixels: {config: crw_atari.yml}

  PGfDC+: &plus {config: pgfdc_plus.yml, demos: solver}
  Plain PPO: {config: pgfdc_plus.yml, set: &plain {vec_env_wrapper: null, callback: null}}
  Novelty alone: {config: pgfdc_plus.yml, set: {vec_env_wrapper: [sb3_pgfdc.VecEpisodicNovelty]}}
  Behavior cloning alone: {<<: *plus, offline: true, set: {learning_rate: 0.0, n_timesteps: 1}}
  The paper's PGfDC:
    config: pgfdc.yml
    entry: MiniGrid-RandomKeyWorld
    demos: solver
    set: {env_wrapper: sb3_pgfdc.MiniGridView, ent_coef: 0.01, target_kl: null, gamma: 0.99, gae_lambda: 0.95, vf_coef: 0.5, clip_range: 0.2}
  GAIL at 0.001: &gail {<<: *plus, set: {<<: *plain, learning_rate: 0.001}, runner: benchmarks.baselines.run_gail_job}
  GAIL at 0.0002: {<<: *gail, set: {<<: *plain, learning_rate: 0.0002}}
  GAIL at 0.005: {<<: *gail, set: {<<: *plain, learning_rate: 0.005}}
  BC for 200 epochs: &bc {<<: *plus, set: {<<: *plain, n_epochs: 200}, runner: benchmarks.baselines.run_behavior_cloning_job, offline: true}
  BC for 50 epochs: {<<: *bc, set: {<<: *plain, n_epochs: 50}}
  BC for 1000 epochs: {<<: *bc, set: {<<: *plain, n_epochs: 1000}}
  ICM at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: ICM, beta: 0.001}]}}
  ICM at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: ICM, beta: 0.01}]}}
  ICM at 0.1: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: ICM, beta: 0.1}]}}
  E3B at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: E3B, beta: 0.001}]}}
  E3B at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: E3B, beta: 0.01}]}}
  RND at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: RND, beta: 0.001}]}}
  RND at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: RND, beta: 0.01}]}}
  RIDE at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: RIDE, beta: 0.001}]}}
  RIDE at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: RIDE, beta: 0.01}]}}
  NGU at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: NGU, beta: 0.001}]}}
  NGU at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: NGU, beta: 0.01}]}}
  PseudoCounts at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: PseudoCounts, beta: 0.001}]}}
  PseudoCounts at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: PseudoCounts, beta: 0.01}]}}
  PseudoCounts at 0.03: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: PseudoCounts, beta: 0.03}]}}
  RE3 at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: RE3, beta: 0.001}]}}
  RE3 at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: RE3, beta: 0.01}]}}
  Disagreement at 0.001: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: Disagreement, beta: 0.001}]}}
  Disagreement at 0.01: {config: pgfdc_plus.yml, set: {<<: *plain, callback: [benchmarks.peers.RLeXplore: {name: Disagreement, beta: 0.01}]}}
  No milestones: {<<: *plus, wrapper: {milestone_weight: 0}}
  No novelty: {<<: *plus, wrapper: {novelty_weight: 0}}
  Neither bonus: {<<: *plus, wrapper: {milestone_weight: 0, novelty_weight: 0}}
  No behavior cloning: {<<: *plus, wrapper: {cloning: false}}
  MlpPolicy: {<<: *plus, set: {policy: MlpPolicy, normalize: true}}
  The paper's policy: {<<: *plus, set: {policy: sb3_pgfdc.PaperPolicy}}
  Random demonstration: {<<: *plus, demos: random}
  Another task's demonstration: {<<: *plus, demos: MiniGrid-MultiRoom-N6-v0}
  No demonstration: {config: pgfdc_plus.yml, wrapper: {demos: null, effects: false}}
  Suboptimal demonstration: {<<: *plus, demos: clumsy}
  PGfDC+ on A2C: {config: pgfdc_plus_a2c.yml, algo: a2c, demos: solver}
  Plain A2C: {config: pgfdc_plus_a2c.yml, algo: a2c, set: *plain}
  PGfDC+ on DQN: {config: pgfdc_plus_dqn.yml, algo: dqn, demos: solver}
  Plain DQN: {config: pgfdc_plus_dqn.yml, algo: dqn, set: *plain}

  The command: &command {config: pgfdc_plus.yml, entry: map, demos: solver, runner: benchmarks.command.run_command_job}
  The command, with missions: &missions {<<: *command, entry: missions}
  No mission encoder: {<<: *missions, overrides: {hyperparams: {policy_kwargs: {mission_gain: 0}}}}
  No grounding loss: {<<: *missions, overrides: {hyperparams: {policy_kwargs: {grounding_coef: 0}}}}
  Whole episodes cloned: {<<: *missions, overrides: {reward_kwargs: {clone_last: null}}}
  Only fast successes cloned: {<<: *command, overrides: {reward_kwargs: {cloning: {reliable_success_rate: 0}}}}
  No penalty on failed interactions: {<<: *command, overrides: {hyperparams: {policy_kwargs: {failed_interaction_penalty: 0}}}}
  General policy: &general {<<: *command, entry: grid, set: {flags: [--policy, general]}}
  No egocentric centering: {<<: *general, overrides: {hyperparams: {policy_kwargs: {features_extractor_kwargs: {center_on_agent: false}}}}}
  No label noise: {<<: *general, overrides: {reward_kwargs: {cloning: {label_noise_probability: 0}}}}
  The command, on a game: {<<: *command, entry: atari, teacher: nearest_neighbor}
  Table: {<<: *command, config: pgfdc_plus_dqn.yml, entry: table, algo: dqn}
  PGfDC+ without a demonstration, general policy: &alone_grid {<<: *general, demos: null}
  PGfDC+ without a demonstration: &alone_real {<<: *command, entry: default, demos: null}
  Our icm alone: {<<: *alone_grid, reward: icm}
  Our rnd alone: {<<: *alone_grid, reward: rnd}
  Our e3b alone: {<<: *alone_grid, reward: e3b}
  Our ride alone: {<<: *alone_grid, reward: ride}
  Our ngu alone: {<<: *alone_grid, reward: ngu}
  Our re3 alone: {<<: *alone_grid, reward: re3}
  Our disagreement alone: {<<: *alone_grid, reward: disagreement}
  Our pseudocounts alone: {<<: *alone_grid, reward: pseudocounts}
  Our novelty alone: {<<: *alone_grid, reward: novelty}
  RLeXplore's ICM, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: ICM, beta: 0.03}}
  RLeXplore's RND, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: RND, beta: 0.03}}
  RLeXplore's E3B, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: E3B, beta: 0.03}}
  RLeXplore's RIDE, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: RIDE, beta: 0.03}}
  RLeXplore's NGU, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: NGU, beta: 0.03}}
  RLeXplore's RE3, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: RE3, beta: 0.03}}
  RLeXplore's Disagreement, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: Disagreement, beta: 0.03}}
  RLeXplore's PseudoCounts, 0.03: {<<: *alone_grid, step_factor: 2, peer: {name: PseudoCounts, beta: 0.03}}
  RLeXplore's PseudoCounts, 0.3: {<<: *alone_grid, step_factor: 2, peer: {name: PseudoCounts, beta: 0.3}}
  RLeXplore's E3B, 0.03, unscaled: {<<: *alone_grid, step_factor: 2, peer: {name: E3B, beta: 0.03, gain: 255}}
  RLeXplore's E3B, 0.3, unscaled: {<<: *alone_grid, step_factor: 2, peer: {name: E3B, beta: 0.3, gain: 255}}
  RLeXplore's PseudoCounts, 0.03, unscaled: {<<: *alone_grid, step_factor: 2, peer: {name: PseudoCounts, beta: 0.03, gain: 255}}
  RLeXplore's PseudoCounts, 0.3, unscaled: {<<: *alone_grid, step_factor: 2, peer: {name: PseudoCounts, beta: 0.3, gain: 255}}
  RLeXplore's ICM, 1: {<<: *alone_real, step_factor: 2, peer: {name: ICM, beta: 1.0}}
  RLeXplore's RND, 1: {<<: *alone_real, step_factor: 2, peer: {name: RND, beta: 1.0}}
  RLeXplore's E3B, 1: {<<: *alone_real, step_factor: 2, peer: {name: E3B, beta: 1.0}}
  RLeXplore's RIDE, 1: {<<: *alone_real, step_factor: 2, peer: {name: RIDE, beta: 1.0}}
  RLeXplore's NGU, 1: {<<: *alone_real, step_factor: 2, peer: {name: NGU, beta: 1.0}}
  RLeXplore's RE3, 1: {<<: *alone_real, step_factor: 2, peer: {name: RE3, beta: 1.0}}
  RLeXplore's Disagreement, 1: {<<: *alone_real, step_factor: 2, peer: {name: Disagreement, beta: 1.0}}
  RLeXplore's PseudoCounts, 1: {<<: *alone_real, step_factor: 2, peer: {name: PseudoCounts, beta: 1.0}}
  RLeXplore's RND, 0.3: {<<: *alone_real, step_factor: 2, peer: {name: RND, beta: 0.3}}
  RLeXplore's RND, 3: {<<: *alone_real, step_factor: 2, peer: {name: RND, beta: 3.0}}
  RLeXplore's RIDE, 0.3: {<<: *alone_real, step_factor: 2, peer: {name: RIDE, beta: 0.3}}
  RLeXplore's RIDE, 3: {<<: *alone_real, step_factor: 2, peer: {name: RIDE, beta: 3.0}}
  PGfDC+ without a demonstration, with HER:
    {<<: &alone_goal {<<: *alone_real, config: pgfdc_plus_sac.yml, entry: goal, algo: sac}, actor: teacher, teacher: grid_planner}
  RLeXplore's RND, 0.001, with HER: {<<: *alone_goal, peer: {name: RND, beta: 0.001}}
  RLeXplore's RND, 0.01, with HER: {<<: *alone_goal, peer: {name: RND, beta: 0.01}}

  One demonstration, with a teacher: &guided
    config: pgfdc_plus_sac.yml
    entry: relational
    algo: sac
    demos: script
    runner: benchmarks.robots.runs.run_agent_job
    actor: teacher
    teacher: waypoints
  No pushing controller: {<<: *guided, overrides: {hyperparams: {policy_kwargs: {teacher_kwargs: {use_pushing: false}}}}}
  No grasp feedback: {<<: *guided, overrides: {hyperparams: {policy_kwargs: {teacher_kwargs: {use_grasp_feedback: false}}}}}
  No collision mapping: {<<: *guided, overrides: {hyperparams: {policy_kwargs: {teacher_kwargs: {use_collision_mapping: false}}}}}

  One demonstration: &network {algo: sac, demos: one, runner: benchmarks.robots.runs.run_network_job}
  Ten demonstrations: {<<: *network, demos: ten}
  Three times the steps: {<<: *network, step_factor: 3}
  No teacher: {<<: *network, overrides: {teacher: none}}
  No relations: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {use_relations: false}}}}}
  No clock: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {use_clock: false}}}}}
  No DAgger: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {use_dagger: false}}}}}
  No tuning: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {use_tuning: false}}}}}
  No truncation: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {use_truncation: false}}}}}
  No input noise: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {input_noise: 0}}}}}
  No critic: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {q_weight: 0}}}}}
  No shaping: {<<: *network, overrides: {hyperparams: {policy_kwargs: {learner_kwargs: {shaping_weight: 0}}}}}
  Replaying the demonstration: {demos: one, runner: benchmarks.robots.baselines.run_replay_job, offline: true, actor: recorded actions}
  imitation's BC: {demos: one, runner: benchmarks.robots.baselines.run_behavior_cloning_job, offline: true, set: {n_epochs: 1000}}
  SAC with RLPD's settings: {algo: sac, demos: one, runner: benchmarks.robots.baselines.run_rlpd_job, step_factor: 2}

  One demonstration, on objects: &objects {demos: one, runner: benchmarks.discrete.runs.run_network_job, actor: network}
  No demonstration, on objects: &objects_alone {<<: *objects, demos: null}
  One demonstration, general policy: {<<: *objects, overrides: {policy: general}}
  No demonstration, general policy: {<<: *objects_alone, overrides: {policy: general}}
  No paths: {<<: *objects, overrides: &no_paths {hyperparams: {policy: sb3_pgfdc.ObjectPolicy, policy_kwargs: {use_paths: false}}}}
  No paths and no demonstration: {<<: *objects_alone, overrides: *no_paths}
  No target exploration and no demonstration:
    {<<: *objects_alone, overrides: {hyperparams: {policy: sb3_pgfdc.ObjectPolicy, policy_kwargs: {use_target_exploration: false}}}}

# The prior knowledge of each policy class and teacher that has any.
priors:
  sb3_pgfdc.RoutePolicy: &rules MiniGrid's rules
  sb3_pgfdc.RouteQPolicy: *rules
  sb3_pgfdc.MapPolicy: *rules
  objects: approaching objects along shortest paths
  waypoints: &cartesian Cartesian actions and positions (teacher)
  grid_planner: *cartesian
  nearest_neighbor: sprites on a fixed background (teacher)

# The one criterion by which a seed solves each task. MountainCar's are Gymnasium's own.
thresholds:
  MiniGrid-GridWorld: {return: 0.85}
  MiniGrid-KeyWorld: {return: 0.962}
  MiniGrid-FourRoomMaze: {return: 0.963}
  MiniGrid-LavaCrossingS9N1-v0: {return: 0.9}
  MiniGrid-RandomKeyWorld: {return: 0.95}
  MiniGrid-KeyCorridorS3R3-v0: {return: 0.88}
  MiniGrid-MultiRoom-N6-v0: {return: 0.6}
  MiniGrid-KeyCorridorS4R3-v0: {return: 0.9}
  MiniGrid-ObstructedMaze-2Dlh-v0: {return: 0.9}
  MiniGrid-KeyCorridorS6R3-v0: {return: 0.9}
  MiniGrid-ObstructedMaze-2Dlhb-v1: {return: 0.85}
  MiniGrid-DoorKey-6x6-v0: {return: 0.9}
  MiniGrid-DoorKey-8x8-v0: {return: 0.9}
  MiniGrid-DoorKey-16x16-v0: {return: 0.9}
  MiniGrid-RedBlueDoors-6x6-v0: {return: 0.9}
  MountainCar-v0: {return: -110}
  MountainCarContinuous-v0: {return: 90}
  Taxi-v4: {return: 7}
  ALE/MontezumaRevenge-v5: {success: 0.5}
  BabyAI-GoToLocal-v0: {success: 0.99}
  MiniGrid-Fetch-8x8-N3-v0: {success: 0.99}
  MiniGrid-GoToDoor-8x8-v0: {success: 0.99}
  BabyAI-PickupLoc-v0: {success: 0.9}
  BabyAI-PutNextLocal-v0: {success: 0.85}
  MiniGrid-RedBlueDoors-8x8-v0: {success: 0.97}
  MiniGrid-MemoryS13-v0: {success: 0.95}
  MiniGrid-ObstructedMaze-Full-v1: {success: 0.85}
  CartDiscrete-v0: {success: 0.95}
  Crafting-v0: {success: 0.95}
  CraftingStrict-v0: {success: 0.95}
  PixelKeyDoor-v0: {success: 0.85}
  OrderedVisits-v0: {success: 0.9}
  Paddle-v0: {success: 0.9}
  PixelCart-v0: {success: 0.8}
  PointRoom-v0: {success: 0.9}
  CartSplitAxes-v0: {success: 0.95}
  CartMixedScale-v0: {success: 0.95}
  PlanarArm-v0: {success: 0.95}
  DifferentialDrive-v0: {success: 0.9}
  AdroitHandDoorSparse-v1: {success: 0.95}
  AdroitHandHammerSparse-v1: {success: 0.95}
  AdroitHandRelocateSparse-v1: {success: 0.9}
  AdroitHandPenSparse-v1: {success: 0.5}
  AdroitHandDoorSparse-v1-300-steps: {success: 0.9}
  FrankaKitchen-v1: {success: 0.9}
  Shuffled-FetchPickAndPlace-v4: {success: 0.9}
  Shuffled-SparseMetaWorld-pick-place-v3: {success: 0.9}
  FetchPickAndPlace-v4: {success: 0.95}
  FetchPush-v4: {success: 0.95}
  PandaPickAndPlace-v3: {success: 0.95}
  PandaPush-v3: {success: 0.9}
  PandaStack-v3: {success: 0.5}
  SparseMetaWorld-pick-place-v3: {success: 0.95}
  SparseMetaWorld-peg-insert-side-v3: {success: 0.95}
  SparseMetaWorld-door-open-v3: {success: 0.95}
  SparseMetaWorld-coffee-push-v3: {success: 0.95}
  SparseMetaWorld-assembly-v3: {success: 0.95}
  SparseMetaWorld-hammer-v3: {success: 0.95}
  SparseMetaWorld-box-close-v3: {success: 0.9}
  SparseMetaWorld-stick-pull-v3: {success: 0.9}
  PointMaze_UMaze-v3: {success: 0.95}
  PointMaze_Medium-v3: {success: 0.85}

# An experiment is one section of the report:
#   title, note  its heading and first paragraph
#   tasks        the steps of each task; null keeps those of the entry
#   methods, seeds
#   set          keys to replace in the config of all its jobs
#   groups       a list of variants, each of which replaces some of tasks, methods, seeds and set
#   show         metrics (see metrics.py) and plots (see plots.py)
#   paper        published values by metric, task and method
experiments:
  pgfdc:
    title: PGfDC's three tasks
    tasks: {MiniGrid-GridWorld: null, MiniGrid-KeyWorld: null, MiniGrid-FourRoomMaze: null}
    methods: [Demonstrator, Random policy, PPO, A2C, "PGfDC, no demonstration", PGfDC, PGfDC on TRPO, PGfDC+]
    seeds: [300, 301, 302]
    set: &curve {eval_points: 10}
    show: [return, steps_to_converge, curves]
    paper:
      return:
        MiniGrid-GridWorld: {PGfDC: 0.820}
        MiniGrid-KeyWorld: {PGfDC: 0.962}
        MiniGrid-FourRoomMaze: {PGfDC: 0.963, PPO: 0.293, A2C: 0.154}
      # The paper's iterations, at 2,048 steps each.
      steps_to_converge:
        MiniGrid-GridWorld: {PGfDC: 204800, PPO: 737280}
        MiniGrid-KeyWorld: {PGfDC: 573440, PPO: 778240}
        MiniGrid-FourRoomMaze: {PGfDC: 614400, PPO: .inf}
  key_world:
    title: How often `make train` reaches the paper's return
    tasks: {MiniGrid-KeyWorld: null}
    methods: [PGfDC]
    seeds: [300, 301, 302, 303, 304, 305, 306, 307, 308, 309, 310, 311, 312, 313, 314, 315, 316, 317, 318, 319]
    set: *curve
    show: [return, minutes]
  asynchronous:
    title: PGfDC on the asynchronous schedule
    tasks: {MiniGrid-KeyWorld: null}
    methods: ["PGfDC, asynchronous"]
    seeds: [300, 301, 302, 303, 304, 305, 306, 307, 308, 309]
    show: [return]
  style:
    title: PGfDC's style experiment
    note: The paper's two demonstrations are a person's, and ours are scripted.
    tasks: {MiniGrid-GridWorld: null}
    methods: [Style]
    seeds: [0, 1, 2]
    show: [style]
    paper: &style_scores
      style:
        route along the walls: {Demonstrator: 0.910, PGfDC: 0.859, A2C: 0.121, PPO: 0.137, Random policy: 0.135}
        route through the middle: {Demonstrator: 0.586, PGfDC: 0.550, A2C: 0.162, PPO: 0.156, Random policy: 0.194}
  crw:
    title: CRW on MountainCar, with the paper's settings
    note: A run ends after 1,000 episodes, within its step budget.
    tasks: {MountainCar-v0: null}
    methods: [CRW, RND, UCB, Epsilon-greedy, Constant bonus]
    seeds: [0, 1, 2, 3, 4]
    show: [running_reward, first_progress, minutes, episode_curves]
    paper:
      running_reward:
        MountainCar-v0: {CRW: -110.607, RND: -118.297, UCB: -121.037, Epsilon-greedy: -139.57}
  crw_tuned:
    title: CRW on MountainCar, with a tuned DQN
    note: A run ends after 1,000 episodes, within its step budget.
    tasks: {MountainCar-v0: null}
    methods: ["CRW, tuned", "RND, tuned", "UCB, tuned", "Epsilon-greedy, tuned", "Constant bonus, tuned"]
    seeds: [0, 1, 2, 3, 4]
    show: [running_reward, minutes, episode_curves]
  crw_ablations:
    title: CRW's five ablations, with the tuned DQN
    tasks: {MountainCar-v0: null}
    methods: ["CRW, tuned", 16 features, 128 features, Temperature 0.1, Temperature 10, Batch of 32, Batch of 256,
              A tenth of the learning rate, Ten times the learning rate, No restart, Restart below 5]
    seeds: [0, 1, 2]
    show: [running_reward]
  stale_bonuses:
    title: The cost of stale bonuses in the replay buffer, with the tuned DQN
    tasks: {MountainCar-v0: null}
    methods: ["CRW, tuned", "CRW, rescored", "RND, tuned", "RND, rescored"]
    seeds: [0, 1, 2]
    show: [running_reward, episode_curves]
  montezuma:
    title: CRW on Montezuma's Revenge
    tasks: {ALE/MontezumaRevenge-v5: null}
    methods: [CRW on pixels]
    seeds: [0, 1, 2]
    show: [running_reward, bonus_curves]
  plus:
    title: PGfDC+ from one demonstration
    tasks:
      MiniGrid-GridWorld: 5000
      MiniGrid-KeyWorld: 20000
      MiniGrid-FourRoomMaze: 20000
      MiniGrid-LavaCrossingS9N1-v0: 60000
      MiniGrid-RandomKeyWorld: 100000
      MiniGrid-KeyCorridorS3R3-v0: 80000
      MiniGrid-MultiRoom-N6-v0: 100000
      MiniGrid-KeyCorridorS4R3-v0: 250000
      MiniGrid-ObstructedMaze-2Dlh-v0: 250000
      MiniGrid-KeyCorridorS6R3-v0: 500000
      MiniGrid-ObstructedMaze-2Dlhb-v1: 1000000
      MountainCar-v0: 50000
    methods: [PGfDC+, Behavior cloning alone]
    seeds: [0, 1, 2, 3, 4]
    show: [return]
  plus_baselines:
    title: PGfDC+ and its peers, where the layout changes
    tasks: {MiniGrid-KeyCorridorS3R3-v0: 80000, MiniGrid-LavaCrossingS9N1-v0: 60000, MiniGrid-RandomKeyWorld: 100000, MiniGrid-MultiRoom-N6-v0: 100000}
    methods: [PGfDC+, Plain PPO, Novelty alone, Behavior cloning alone, The paper's PGfDC, GAIL at 0.001,
              BC for 50 epochs, BC for 200 epochs, BC for 1000 epochs, ICM at 0.01, PseudoCounts at 0.01]
    seeds: [0, 1, 2, 3, 4]
    show: [return]
  baseline_tuning:
    title: Tuning the peers, on another seed
    tasks: {MiniGrid-RandomKeyWorld: 100000, MiniGrid-MultiRoom-N6-v0: 100000}
    methods: [GAIL at 0.0002, GAIL at 0.001, GAIL at 0.005, BC for 50 epochs, BC for 200 epochs, BC for 1000 epochs,
              ICM at 0.001, ICM at 0.01, ICM at 0.1, E3B at 0.001, E3B at 0.01, RND at 0.001, RND at 0.01, RIDE at 0.001,
              RIDE at 0.01, NGU at 0.001, NGU at 0.01, PseudoCounts at 0.001, PseudoCounts at 0.01, PseudoCounts at 0.03, RE3 at 0.001,
              RE3 at 0.01, Disagreement at 0.001, Disagreement at 0.01]
    seeds: [100]
    show: [return]
  plus_ablations:
    title: PGfDC+ with each part left out
    tasks: {MiniGrid-KeyCorridorS4R3-v0: 80000, MiniGrid-ObstructedMaze-2Dlh-v0: 50000}
    methods: [PGfDC+, No milestones, No novelty, No behavior cloning, The paper's policy]
    seeds: [0, 1, 2]
    show: [return]
  plus_bonuses:
    title: PGfDC+ without its bonuses, on a longer task
    tasks: {MiniGrid-KeyCorridorS6R3-v0: 200000}
    methods: [PGfDC+, No milestones, No novelty, Neither bonus]
    seeds: [0, 1, 2]
    show: [return]
  plus_fourier_features:
    title: PGfDC+ on MountainCar without its Fourier features
    tasks: {MountainCar-v0: 50000}
    methods: [PGfDC+, MlpPolicy]
    seeds: [0, 1, 2]
    show: [return]
  plus_bad_demos:
    title: PGfDC+ with a bad demonstration
    note: >
      These rows show that a bad demonstration does little harm, not that it helps. With MiniGrid's rules built in, the policy
      solves DoorKey and LavaCrossing without any demonstration.
    tasks: {MiniGrid-DoorKey-6x6-v0: 40000, MiniGrid-LavaCrossingS9N1-v0: 60000, MiniGrid-RedBlueDoors-6x6-v0: 40000}
    methods: [Plain PPO, PGfDC+, No demonstration, Random demonstration, Another task's demonstration, Suboptimal demonstration, Suboptimal demonstrator]
    seeds: [0, 1, 2]
    show: [return]
  plus_algorithms:
    title: PGfDC+ under A2C and DQN
    tasks: {MiniGrid-KeyCorridorS3R3-v0: 40000}
    methods: [PGfDC+ on A2C, Plain A2C, PGfDC+ on DQN, Plain DQN]
    seeds: [0, 1, 2]
    show: [return]
  general:
    title: A general policy, on MiniGrid's codes
    tasks: {MiniGrid-KeyCorridorS3R3-v0: 200000}
    methods: [General policy]
    seeds: [0, 1, 2, 3, 4]
    show: [return, minutes]
  general_grid:
    title: A general policy, on the whole grid
    tasks: {MiniGrid-DoorKey-8x8-v0: 120000}
    methods: [General policy]
    seeds: [0, 1, 2, 3, 4]
    set: &whole_grid {wrappers: [minigrid.wrappers.FullyObsWrapper]}
    show: [return, minutes]
  general_pixels:
    title: A general policy, on pixels
    tasks: {MiniGrid-DoorKey-8x8-v0: 80000}
    methods: [General policy]
    seeds: [0, 1, 2, 3, 4]
    set: {wrappers: [minigrid.wrappers.RGBImgPartialObsWrapper]}
    show: [return, minutes]
  table:
    title: A Discrete observation
    tasks: {Taxi-v4: 40000}
    methods: [Table]
    seeds: [0, 1, 2, 3, 4]
    show: [return, minutes]
  game:
    title: The first room of Montezuma's Revenge, in episodes of at most 2,000 steps
    note: Success is a score of 400, for the key and the door.
    tasks: {ALE/MontezumaRevenge-v5: 60000}
    methods: ["The command, on a game"]
    seeds: [0, 1, 2]
    set: {flags: [--env-kwargs, "max_num_frames_per_episode:8000"], goal: 400}
    show: [success, return, minutes]
  general_ablations:
    title: Ablations of the general policy
    note: DoorKey-8x8 is fully observed.
    seeds: [0]
    show: [return]
    groups:
      - {tasks: {MiniGrid-KeyCorridorS3R3-v0: 80000, MiniGrid-MultiRoom-N6-v0: 60000}, methods: [General policy, No label noise]}
      - {tasks: {MiniGrid-DoorKey-8x8-v0: 120000}, methods: [General policy, No egocentric centering], set: *whole_grid}
  missions:
    title: Missions
    tasks:
      BabyAI-GoToLocal-v0: 60000
      MiniGrid-Fetch-8x8-N3-v0: 40000
      MiniGrid-GoToDoor-8x8-v0: 60000
      BabyAI-PickupLoc-v0: 60000
      BabyAI-PutNextLocal-v0: 180000
    methods: ["The command, with missions"]
    seeds: [0, 1, 2, 3, 4]
    show: [success, minutes]
  memory:
    title: Memory
    tasks: {MiniGrid-RedBlueDoors-8x8-v0: 50000, MiniGrid-MemoryS13-v0: 60000}
    methods: [The command]
    seeds: [0, 1, 2, 3, 4]
    show: [success, minutes]
  maze:
    title: The largest maze
    tasks: {MiniGrid-ObstructedMaze-Full-v1: 150000}
    methods: [The command]
    seeds: [0, 1, 2]
    show: [success, minutes]
  mission_ablations:
    title: Ablations on missions
    note: >
      GoToLocal does not penalize going to a wrong object, so a policy that ignores the words succeeds by visiting the objects in
      turn. On that task only the return, which falls with each step, shows whether the mission is understood.
    tasks: {BabyAI-GoToLocal-v0: 60000, BabyAI-PutNextLocal-v0: 180000}
    methods: ["The command, with missions", No mission encoder, No grounding loss, Whole episodes cloned]
    seeds: [0]
    show: [success, return]
  memory_ablations:
    title: Ablations on memory
    tasks: {MiniGrid-MemoryS13-v0: 60000, MiniGrid-KeyCorridorS4R3-v0: 40000}
    methods: [The command, Only fast successes cloned, No penalty on failed interactions]
    seeds: [0]
    show: [success]
  map:
    title: The command on tasks that need no words or memory
    tasks:
      MiniGrid-GridWorld: 5000
      MiniGrid-KeyWorld: 20000
      MiniGrid-FourRoomMaze: 20000
      MiniGrid-LavaCrossingS9N1-v0: 30000
      MiniGrid-RandomKeyWorld: 30000
      MiniGrid-KeyCorridorS3R3-v0: 40000
      MiniGrid-MultiRoom-N6-v0: 50000
      MiniGrid-KeyCorridorS4R3-v0: 40000
      MiniGrid-ObstructedMaze-2Dlh-v0: 40000
      MiniGrid-KeyCorridorS6R3-v0: 60000
      MiniGrid-ObstructedMaze-2Dlhb-v1: 60000
    methods: [The command]
    seeds: [0]
    show: [return, minutes]
  alone:
    title: No demonstration, on grids
    note: &whole_method >
      PGfDC+ is our whole method, with self-imitation learning. RLeXplore's row is the best of its rewards alone, with twice the
      steps. [Each reward alone](#each-reward-alone-beside-rlexplores) compares the rewards with each other.
    tasks: {MiniGrid-MultiRoom-N6-v0: 120000, MiniGrid-DoorKey-16x16-v0: 250000, MiniGrid-KeyCorridorS3R3-v0: 250000}
    show: [return, best_training, minutes]
    groups:
      - {methods: ["PGfDC+ without a demonstration, general policy"], seeds: [0, 1, 2, 3, 4]}
      - {methods: ["RLeXplore's PseudoCounts, 0.03"], seeds: [0, 1, 2]}
  alone_car:
    title: No demonstration, with continuous actions
    note: *whole_method
    tasks: {MountainCarContinuous-v0: 20000}
    set: {eval_every: 2000}
    show: [return, steps_to_threshold, minutes]
    groups:
      - {methods: [PGfDC+ without a demonstration], seeds: [0, 1, 2, 3, 4]}
      - {methods: ["RLeXplore's RND, 0.3"], seeds: [0, 1, 2]}
  alone_maze:
    title: No demonstration, in a maze with a goal
    note: PGfDC+ is our whole method, whose teacher plans a path. RLeXplore's row is a reward alone. Both use SAC with HER.
    set: &maze {flags: [--env-kwargs, "continuing_task:False"], eval_every: 5000}
    show: [success, steps_to_threshold, minutes]
    groups:
      - {tasks: {PointMaze_UMaze-v3: 10000}, methods: ["PGfDC+ without a demonstration, with HER"], seeds: [0, 1, 2, 3, 4]}
      - {tasks: {PointMaze_UMaze-v3: 20000}, methods: ["RLeXplore's RND, 0.001, with HER"], seeds: [0, 1, 2]}
  rewards:
    title: Each reward alone, beside RLeXplore's
    note: Both sides use the same algorithm and policy. Ours have their default weight, and RLeXplore's weight follows its name.
    seeds: [100]
    set: {eval_episodes: 30}
    show: [return, best_training]
    groups:
      - tasks: {MiniGrid-MultiRoom-N6-v0: 240000, MountainCarContinuous-v0: 20000}
        methods: ["Our icm alone", "Our rnd alone", "Our e3b alone", "Our ride alone", "Our ngu alone", "Our re3 alone",
                  "Our disagreement alone", "Our pseudocounts alone", "Our novelty alone"]
      - tasks: {MiniGrid-MultiRoom-N6-v0: 120000}
        methods: ["RLeXplore's ICM, 0.03", "RLeXplore's RND, 0.03", "RLeXplore's E3B, 0.03", "RLeXplore's RIDE, 0.03",
                  "RLeXplore's NGU, 0.03", "RLeXplore's RE3, 0.03", "RLeXplore's Disagreement, 0.03",
                  "RLeXplore's PseudoCounts, 0.03", "RLeXplore's PseudoCounts, 0.3", "RLeXplore's E3B, 0.03, unscaled",
                  "RLeXplore's E3B, 0.3, unscaled", "RLeXplore's PseudoCounts, 0.03, unscaled",
                  "RLeXplore's PseudoCounts, 0.3, unscaled"]
      - tasks: {MountainCarContinuous-v0: 20000}
        methods: ["RLeXplore's ICM, 1", "RLeXplore's RND, 1", "RLeXplore's E3B, 1", "RLeXplore's RIDE, 1",
                  "RLeXplore's NGU, 1", "RLeXplore's RE3, 1", "RLeXplore's Disagreement, 1", "RLeXplore's PseudoCounts, 1",
                  "RLeXplore's RND, 0.3", "RLeXplore's RND, 3", "RLeXplore's RIDE, 0.3", "RLeXplore's RIDE, 3"]
  screen_maze:
    title: Tuning RLeXplore's weight beside HER
    tasks: {PointMaze_UMaze-v3: 40000}
    methods: ["RLeXplore's RND, 0.001, with HER", "RLeXplore's RND, 0.01, with HER"]
    seeds: [100]
    set: *maze
    show: [success, steps_to_threshold]
  objects:
    title: Discrete actions, grids and screens, by the exported network alone
    note: >
      Each run is `sb3-pgfdc train` with its defaults. Success is that of the exported ONNX file. Where the network finds
      objects, it has layers that compute shortest paths, with the colors, moves and obstacles that it learned in the run.
    seeds: [0, 1, 2]
    show: [success, steps_to_training_success, training_seconds]
    groups:
      - methods: ["One demonstration, on objects"]
        tasks:
          {CartDiscrete-v0: 10000, Crafting-v0: 29952, CraftingStrict-v0: 29952, PixelKeyDoor-v0: 6000, OrderedVisits-v0: 8000,
           Paddle-v0: 8000, PixelCart-v0: 8000}
      - {methods: ["No demonstration, on objects"], tasks: {PointRoom-v0: 20000}}
  objects_ablations:
    title: Discrete actions, grids and screens, with each part left out
    seeds: [0]
    show: [success, training_seconds]
    groups:
      - tasks: {OrderedVisits-v0: 8000}
        methods: ["One demonstration, on objects", "One demonstration, general policy", No paths, "No demonstration, on objects",
                  No target exploration and no demonstration]
      - tasks: {PointRoom-v0: 20000}
        methods: ["No demonstration, on objects", "No demonstration, general policy", No paths and no demonstration,
                  No target exploration and no demonstration]
  control:
    title: Continuous control, by the exported network alone
    note: >
      Each run is `sb3-pgfdc train` with its defaults, on demonstrations of observations and actions. Success is that of the exported
      ONNX file, and 0% if a teacher still acts, since nothing can be exported then. `Shuffled-` permutes the elements of the
      observation and the action. FrankaKitchen succeeds with all four subtasks. Training success is over the last 20 training
      episodes, including a teacher's.
    methods: [One demonstration]
    show: [success, agent_success, network_success, steps_to_training_success, training_seconds, training_curves]
    groups:
      - seeds: [0, 1, 2, 3, 4]
        tasks: {CartSplitAxes-v0: 20000, CartMixedScale-v0: 20000, PlanarArm-v0: 30000, DifferentialDrive-v0: 50000}
      - seeds: [4, 5, 6]
        tasks: {AdroitHandRelocateSparse-v1: 60000}
      - seeds: [5, 6, 7]
        tasks: {AdroitHandHammerSparse-v1: 45000}
      - seeds: [3, 4, 5]
        tasks:
          AdroitHandDoorSparse-v1: 30000
          AdroitHandPenSparse-v1: 60000
          Shuffled-SparseMetaWorld-pick-place-v3: 45000
          SparseMetaWorld-pick-place-v3: 30000
          SparseMetaWorld-peg-insert-side-v3: 30000
      - seeds: [0, 1, 2]
        tasks:
          AdroitHandDoorSparse-v1-300-steps: 100000
          FrankaKitchen-v1: 25000
          Shuffled-FetchPickAndPlace-v4: 40000
          FetchPickAndPlace-v4: 40000
          FetchPush-v4: 40000
          PointMaze_UMaze-v3: 40000
  control_scaling:
    title: Continuous control, with more demonstrations or steps
    tasks: &arm_and_door {PlanarArm-v0: 30000, AdroitHandDoorSparse-v1: 30000}
    methods: [One demonstration, Ten demonstrations, Three times the steps]
    seeds: [3]
    show: [success, agent_success, training_seconds]
  control_baselines:
    title: Continuous control, beside other methods
    note: >
      SAC with RLPD's settings also gets the demonstration's rewards, and stops at a limit on its CPU time. It keeps SB3's update,
      so its target has an entropy term, and its actor is updated as often as its critics.
    seeds: [3]
    show: [success, steps_to_training_success, seconds_to_training_success, trained_steps, training_seconds, training_curves]
    groups:
      - {tasks: *arm_and_door, methods: [One demonstration, Replaying the demonstration, imitation's BC]}
      - {tasks: {PlanarArm-v0: 30000}, methods: [SAC with RLPD's settings], set: {cpu_limit_seconds: 150}}
      - tasks: {AdroitHandDoorSparse-v1: 30000}
        methods: [SAC with RLPD's settings]
        set: {cpu_limit_seconds: 240, hyperparams: {policy_kwargs: {n_critics: 10, net_arch: [256, 256, 256]}}}
  control_ablations:
    title: Ablations on continuous control
    note: The critic and the shaping are idle while a teacher succeeds, so they are ablated on a task that no teacher solves.
    seeds: [3]
    show: [success, network_success, steps_to_training_success, training_seconds]
    groups:
      - {tasks: *arm_and_door, methods: [One demonstration, No teacher, No relations, No DAgger, No truncation, No input noise]}
      - {tasks: {AdroitHandDoorSparse-v1: 30000}, methods: [No clock]}
      - {tasks: {DifferentialDrive-v0: 50000}, methods: [One demonstration, No critic, No shaping]}
  robots:
    title: Robots, from one demonstration
    note: These rows evaluate the saved agent, in which a teacher may act. PandaStack counts only cubes that are stacked, not its flag.
    tasks:
      FetchPickAndPlace-v4: 10000
      FetchPush-v4: 10000
      PandaPickAndPlace-v3: 10000
      PandaPush-v3: 15000
      PandaStack-v3: 20000
      SparseMetaWorld-pick-place-v3: 10000
      SparseMetaWorld-peg-insert-side-v3: 10000
      SparseMetaWorld-door-open-v3: 10000
      SparseMetaWorld-coffee-push-v3: 10000
      SparseMetaWorld-assembly-v3: 10000
      SparseMetaWorld-hammer-v3: 10000
      SparseMetaWorld-box-close-v3: 40000
      SparseMetaWorld-stick-pull-v3: 40000
      PointMaze_UMaze-v3: 15000
      PointMaze_Medium-v3: 60000
    methods: ["One demonstration, with a teacher"]
    seeds: [0, 1, 2, 3, 4]
    show: [success, stacked_later, minutes]
  teacher_ablations:
    title: Ablations of the teachers
    seeds: [0, 1]
    show: [success]
    groups:
      - {tasks: {FetchPush-v4: 10000}, methods: ["One demonstration, with a teacher", No pushing controller]}
      - tasks: {SparseMetaWorld-pick-place-v3: 10000, SparseMetaWorld-peg-insert-side-v3: 10000, SparseMetaWorld-box-close-v3: 40000}
        methods: ["One demonstration, with a teacher", No grasp feedback]
      - tasks: {PointMaze_UMaze-v3: 15000, PointMaze_Medium-v3: 60000}
        methods: ["One demonstration, with a teacher", No collision mapping]

# What --quick runs: each runner and each type of baseline once, on tiny settings.
quick_experiments:
  papers:
    title: The papers' methods
    seeds: [0]
    show: [return, steps_to_converge, running_reward, curves]
    groups:
      - tasks: {MiniGrid-GridWorld: 32}
        methods: [Demonstrator, Random policy, PGfDC, PGfDC on TRPO]
        set: {n_envs: 2, n_steps: 16, batch_size: 16, eval_episodes: 1}
      - {tasks: {MiniGrid-GridWorld: 32}, methods: [PGfDC+], set: {n_envs: 2, n_steps: 16, batch_size: 16, eval_episodes: 1, eval_points: 1}}
      - {tasks: {MountainCar-v0: 200}, methods: [CRW, UCB], set: {learning_starts: 190, eval_episodes: 1}}
  style:
    title: PGfDC's style experiment
    tasks: {MiniGrid-GridWorld: 32}
    methods: [Style]
    seeds: [0]
    set: {n_envs: 2, n_steps: 16, eval_episodes: 1}
    show: [style]
    paper: *style_scores
  baselines:
    title: Other libraries
    tasks: {MiniGrid-LavaCrossingS9N1-v0: 32}
    methods: [GAIL at 0.001, BC for 50 epochs, ICM at 0.01]
    seeds: [0]
    set: {n_envs: 2, n_steps: 16, batch_size: 16, n_epochs: 1, eval_episodes: 1}
    show: [return]
  command:
    title: The command
    seeds: [0]
    set: {eval_episodes: 1}
    show: [return, success, best_training]
    groups:
      - {tasks: {BabyAI-GoToLocal-v0: 1}, methods: [No grounding loss]}
      - {tasks: {Taxi-v4: 8}, methods: [Table]}
      - {tasks: {Pendulum-v1: 1}, methods: ["RLeXplore's RND, 0.3"]}
  objects:
    title: Discrete actions
    tasks: {CraftingStrict-v0: 1}
    methods: ["One demonstration, on objects"]
    seeds: [0]
    set: {eval_episodes: 1}
    show: [success]
  control:
    title: Continuous control
    seeds: [0]
    set: {eval_episodes: 1}
    show: [success, trained_steps, training_curves]
    groups:
      - {tasks: {Cart-v0: 16}, methods: ["One demonstration, with a teacher", Replaying the demonstration]}
      - {tasks: {Cart-v0: 1}, methods: [imitation's BC], set: {n_epochs: 1, eval_episodes: 1}}
      - tasks: {Cart-v0: 1}
        methods: [SAC with RLPD's settings]
        set: {cpu_limit_seconds: 60, hyperparams: {learning_starts: 1, gradient_steps: 1}, eval_episodes: 1}
