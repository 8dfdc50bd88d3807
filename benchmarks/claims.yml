# The papers' claims. `holds_if` compares the median of its first method with each method or number after the relation.

- statement: "PGfDC: it reaches the published return on GridWorld"
  experiment: pgfdc
  task: MiniGrid-GridWorld
  metric: return
  holds_if: [PGfDC, ">=", 0.820]

- statement: "PGfDC: it converges before PPO and A2C on GridWorld"
  experiment: pgfdc
  task: MiniGrid-GridWorld
  metric: steps_to_converge
  holds_if: [PGfDC, "<", PPO, A2C]

- statement: "PGfDC: it reaches the published return on KeyWorld"
  experiment: pgfdc
  task: MiniGrid-KeyWorld
  metric: return
  holds_if: [PGfDC, ">=", 0.962]

- statement: "PGfDC: it converges before PPO and A2C on KeyWorld"
  experiment: pgfdc
  task: MiniGrid-KeyWorld
  metric: steps_to_converge
  holds_if: [PGfDC, "<", PPO, A2C]

- statement: "PGfDC: it reaches the published return on FourRoomMaze"
  experiment: pgfdc
  task: MiniGrid-FourRoomMaze
  metric: return
  holds_if: [PGfDC, ">=", 0.963]

- statement: "PGfDC: it converges before PPO and A2C on FourRoomMaze"
  experiment: pgfdc
  task: MiniGrid-FourRoomMaze
  metric: steps_to_converge
  holds_if: [PGfDC, "<", PPO, A2C]

- statement: "PGfDC: it ends above PPO and A2C on FourRoomMaze"
  experiment: pgfdc
  task: MiniGrid-FourRoomMaze
  metric: return
  holds_if: [PGfDC, ">", PPO, A2C]

- statement: "PGfDC: the demonstration speeds it up on KeyWorld"
  experiment: pgfdc
  task: MiniGrid-KeyWorld
  metric: steps_to_converge
  holds_if: [PGfDC, "<", "PGfDC, no demonstration"]

- statement: "PGfDC: it also works on TRPO"
  experiment: pgfdc
  task: MiniGrid-KeyWorld
  metric: return
  holds_if: [PGfDC on TRPO, ">=", 0.962]

- statement: "PGfDC: it also works asynchronously"
  experiment: asynchronous
  task: MiniGrid-KeyWorld
  metric: return
  holds_if: ["PGfDC, asynchronous", ">=", 0.962]

- statement: "PGfDC: it takes on the style of the route along the walls, by its discriminator"
  experiment: style
  task: MiniGrid-GridWorld
  metric: style
  route: route along the walls
  holds_if: [PGfDC, ">", PPO, A2C, Random policy]

- statement: "PGfDC: it takes on the style of the route through the middle, by its discriminator"
  experiment: style
  task: MiniGrid-GridWorld
  metric: style
  route: route through the middle
  holds_if: [PGfDC, ">", PPO, A2C, Random policy]

- statement: "PGfDC: it visits most cells of the route along the walls"
  experiment: style
  task: MiniGrid-GridWorld
  metric: coverage
  route: route along the walls
  holds_if: [PGfDC, ">", 0.5]

- statement: "PGfDC: it visits most cells of the other route along the walls"
  experiment: style
  task: MiniGrid-GridWorld
  metric: coverage
  route: other route along the walls
  holds_if: [PGfDC, ">", 0.5]

- statement: "PGfDC: it visits most cells of the route through the middle"
  experiment: style
  task: MiniGrid-GridWorld
  metric: coverage
  route: route through the middle
  holds_if: [PGfDC, ">", 0.5]

- statement: "CRW: it reaches the published running reward, with the paper's settings"
  experiment: crw
  task: MountainCar-v0
  metric: running_reward
  holds_if: [CRW, ">=", -110.607]

- statement: "CRW: it beats RND, UCB and epsilon-greedy, with the paper's settings"
  experiment: crw
  task: MountainCar-v0
  metric: running_reward
  holds_if: [CRW, ">", RND, UCB, Epsilon-greedy]

- statement: "CRW: it first reaches the goal before them, with the paper's settings"
  experiment: crw
  task: MountainCar-v0
  metric: first_progress
  holds_if: [CRW, "<", RND, UCB, Epsilon-greedy]

- statement: "CRW: its bonus is more than a constant one, with the paper's settings (our control)"
  experiment: crw
  task: MountainCar-v0
  metric: running_reward
  holds_if: [CRW, ">", Constant bonus]

- statement: "CRW: it reaches the published running reward, with a tuned DQN"
  experiment: crw_tuned
  task: MountainCar-v0
  metric: running_reward
  holds_if: ["CRW, tuned", ">=", -110.607]

- statement: "CRW: it beats RND, UCB and epsilon-greedy, with a tuned DQN"
  experiment: crw_tuned
  task: MountainCar-v0
  metric: running_reward
  holds_if: ["CRW, tuned", ">", "RND, tuned", "UCB, tuned", "Epsilon-greedy, tuned"]

- statement: "CRW: its bonus is more than a constant one, with a tuned DQN (our control)"
  experiment: crw_tuned
  task: MountainCar-v0
  metric: running_reward
  holds_if: ["CRW, tuned", ">", "Constant bonus, tuned"]

- statement: "CRW: a low temperature is better than a high one"
  experiment: crw_ablations
  task: MountainCar-v0
  metric: running_reward
  holds_if: [Temperature 0.1, ">", Temperature 10]

- statement: "CRW: the restart is essential, so that without it the published running reward is missed"
  experiment: crw_ablations
  task: MountainCar-v0
  metric: running_reward
  holds_if: [No restart, "<", -110.607]

- statement: "CRW: on Montezuma's Revenge the bonus rises before it falls"
  experiment: montezuma
  task: ALE/MontezumaRevenge-v5
  metric: bonus_increase
  holds_if: [CRW on pixels, ">", 0]
