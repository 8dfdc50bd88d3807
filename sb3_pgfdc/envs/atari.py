"""The adapter for the Arcade Learning Environment (ALE)."""

from typing import Any, override

import gymnasium as gym

from sb3_pgfdc.envs.adapter import EnvAdapter, iter_wrappers

FRAME_SKIP = 4


class AtariAdapter(EnvAdapter):
    """Atari games, with full-game episodes and unclipped rewards."""

    name = "atari"
    has_time_limit = True

    @override
    def matches_env(self, env: gym.Env) -> bool:
        return type(env.unwrapped).__name__ == "AtariEnv"  # ale_py is optional.

    @override
    def wrap_env(self, env: gym.Env) -> gym.Env:
        """Repeat each action for ``FRAME_SKIP`` frames and preprocess the screen, unless a wrapper already skips frames."""
        # This imports torch, which recording in other envs does not need.
        from stable_baselines3.common.atari_wrappers import AtariWrapper, MaxAndSkipEnv

        skip_wrappers = (AtariWrapper, MaxAndSkipEnv, gym.wrappers.AtariPreprocessing, gym.wrappers.MaxAndSkipObservation)
        if any(isinstance(wrapper, skip_wrappers) for wrapper in iter_wrappers(env)):
            return env
        game: Any = env.unwrapped
        is_raw_screen = env.observation_space == game.observation_space and len(game.observation_space.shape) == 3
        if not (is_raw_screen and isinstance(env.action_space, gym.spaces.Discrete)):
            game._frameskip = FRAME_SKIP
            return env
        # Disable ALE's own frame skip: AtariWrapper needs two consecutive frames for max pooling.
        game._frameskip = 1
        return AtariWrapper(env, frame_skip=FRAME_SKIP, terminal_on_life_loss=False, clip_reward=False)

    @override
    def select_preset(self, env: gym.Env, algo: str, policy: str | None = None) -> str | None:
        default_preset = super().select_preset(env, algo, policy)
        return "atari" if len(env.observation_space.shape or ()) == 3 else default_preset
