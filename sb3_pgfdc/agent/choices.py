"""The algorithms, rewards and policies that a run selects by name. The command line imports this before it imports torch."""

# The default policy class of each algorithm, by RL Zoo's name for the algorithm.
ON_POLICY_ALGOS = {
    "ppo": "AutoPolicy",
    "a2c": "AutoPolicy",
    "trpo": "AutoPolicy",
    "ppo_lstm": "AutoLstmPolicy",
    "maskable_ppo": "AutoMaskablePolicy",
}
DISCRETE_ALGOS = {"dqn": "AutoDQNPolicy", "qrdqn": "AutoQRDQNPolicy"}
CONTINUOUS_ALGOS = {
    "sac": "AutoSACPolicy",
    "tqc": "AutoTQCPolicy",
    "td3": "AutoTD3Policy",
    "ddpg": "AutoTD3Policy",
    "crossq": "AutoCrossQPolicy",
}
DEFAULT_POLICIES = ON_POLICY_ALGOS | DISCRETE_ALGOS | CONTINUOUS_ALGOS

MINIGRID_POLICIES = ("map", "route", "general")
TEACHER_CHOICES = ("auto", "none")

DEFAULT_REWARD = "pgfdc_plus"
REWARDS_REQUIRING_DEMOS = ("pgfdc", "discriminator", "milestones")
REWARD_WRAPPERS = {
    DEFAULT_REWARD: "sb3_pgfdc.VecPGfDCPlus",
    "pgfdc": "sb3_pgfdc.VecPGfDC",
    "discriminator": "sb3_pgfdc.VecDiscriminator",
    "milestones": "sb3_pgfdc.VecMilestones",
    "novelty": "sb3_pgfdc.VecEpisodicNovelty",
    "icm": "sb3_pgfdc.VecICM",
    "rnd": "sb3_pgfdc.VecRND",
    "crw": "sb3_pgfdc.VecCRW",
    "constant": "sb3_pgfdc.VecConstant",
    "e3b": "sb3_pgfdc.VecE3B",
    "ride": "sb3_pgfdc.VecRIDE",
    "ngu": "sb3_pgfdc.VecNGU",
    "re3": "sb3_pgfdc.VecRE3",
    "disagreement": "sb3_pgfdc.VecDisagreement",
    "pseudocounts": "sb3_pgfdc.VecPseudoCounts",
    "none": "sb3_pgfdc.VecIntrinsicReward",
}


def parse_reward_name(text: str) -> str:
    """Convert a spelling from the manual, such as ``PGfDC+``, to a key of ``REWARD_WRAPPERS``."""
    name = text.lower().replace("+", "_plus").replace("-", "_")
    return {"plus": DEFAULT_REWARD, "default": DEFAULT_REWARD, "pseudo_counts": "pseudocounts"}.get(name, name)
