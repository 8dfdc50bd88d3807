"""Stable-Baselines3 extension for sparse-reward tasks. Importing it registers the bundled MiniGrid environments."""

from importlib import import_module
from typing import Any

from sb3_pgfdc import envs  # noqa: F401
from sb3_pgfdc.common.legacy_imports import register_module_aliases

# Public names by module. They are imported on first use, so that the command line starts without importing torch.
_EXPORTS = {
    "agent.builder": "make_agent",
    "agent.export.exporter": "export_agent",
    "agent.loading": "load_agent",
    "agent.recording": "record",
    "common.transitions": "Transitions",
    "demos.episode": "Episode",
    "demos.formats.npz": "save_demonstrations",
    "demos.loading": "load_demonstrations",
    "envs.make": "adapt",
    "envs.minigrid.map_policy": "MapFeatures MapPolicy",
    "envs.minigrid.map_wrapper": "MiniGridMap",
    "envs.minigrid.route_policy": "RouteFeatures RoutePolicy RouteQPolicy",
    "envs.minigrid.view": "MiniGridView",
    "policies.auto": "AutoCrossQPolicy AutoDQNPolicy AutoLstmPolicy AutoPolicy AutoQRDQNPolicy AutoSACPolicy AutoTD3Policy "
    "AutoMaskablePolicy AutoTQCPolicy GridMaskablePolicy GridPolicy",
    "policies.features": "AutoFeatures",
    "policies.fourier": "FourierFeatures FourierPolicy",
    "policies.kaiming": "KaimingQPolicy KaimingUCBPolicy",
    "policies.paper": "GridCNN PaperPolicy",
    "policies.table": "TablePolicy",
    "policies.ucb": "UCBPolicy",
    "rewards.base": "Reward Task",
    "rewards.constant": "Constant",
    "rewards.crw": "CRW",
    "rewards.disagreement": "Disagreement",
    "rewards.discriminator": "Discriminator",
    "rewards.e3b": "E3B",
    "rewards.effects": "Effects",
    "rewards.icm": "ICM",
    "rewards.milestones": "Milestones",
    "rewards.ngu": "NGU",
    "rewards.novelty": "Novelty",
    "rewards.pseudo_counts": "PseudoCounts",
    "rewards.re3": "RE3",
    "rewards.ride": "RIDE",
    "rewards.rnd": "RND",
    "envs.truncation": "TruncationWrapper",
    "objects.networks": "ObjectFeatures",
    "objects.policy": "ObjectMaskablePolicy ObjectPolicy",
    "learner.policy": "RelationalPolicy",
    "rewards.relations.reward": "Relations",
    "teachers.policy": "GuidedPolicy",
    "training.callbacks": "IntrinsicRewardCallback RunningRewardCallback",
    "wrappers.cloning_config": "CloningConfig",
    "wrappers.curiosity": "VecDisagreement VecE3B VecNGU VecPseudoCounts VecRE3 VecRIDE",
    "wrappers.intrinsic": "VecIntrinsicReward",
    "wrappers.named": "VecConstant VecCRW VecDiscriminator VecEpisodicNovelty VecICM VecMilestones VecPGfDC VecPGfDCPlus "
    "VecRelations VecRND",
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULE_BY_NAME)

register_module_aliases()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
