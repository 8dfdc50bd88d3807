"""Teleoperation with the keyboard and the mouse."""

import string
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pygame
from gymnasium import spaces

from sb3_pgfdc.demos.recording.window import Window, is_quit_event

DISCRETE_KEYS = string.digits + string.ascii_lowercase
ARROW_KEYS_BY_ACTION_COUNT = {2: ("left", "right"), 3: ("left", "down", "right")}
# For each element of a Box: the key for its lower bound, and the key for its upper bound.
BOX_KEY_PAIRS = (("left", "right"), ("down", "up"), *zip("asdfghjk", "qwertyui", strict=True))
# Longest wait for an event. Between waits, Python handles Ctrl-C and the window is redrawn.
EVENT_TIMEOUT_MS = 200

# Position of the pointer while its button is down: -1 to 1 across the window, with right and up positive.
PointerPosition = tuple[float, float] | None


class DiscreteKeyMap:
    """
    Binds one key to each ``Discrete`` action. The most recently pressed key applies.

    :param env: Environment, whose ``get_action_meanings()`` names the actions if it exists
    :param space: Its action space
    :param action_keys: (key, action name) for each action. If there are too few, digits and letters are bound.
    """

    repeat_delay_ms = 400
    uses_pointer = False

    def __init__(self, env: gym.Env, space: spaces.Discrete, action_keys: Sequence[tuple[str, str]]) -> None:
        actions = range(space.start, space.start + space.n)
        if len(actions) <= len(action_keys):
            self.bindings = {key: (action, name) for action, (key, name) in zip(actions, action_keys, strict=False)}
        else:
            meanings: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
            names = meanings if len(meanings) == len(actions) else [f"action {action}" for action in actions]
            self.bindings = {
                key: (action, name)
                for keys in (ARROW_KEYS_BY_ACTION_COUNT.get(len(actions), ()), DISCRETE_KEYS)
                for key, action, name in zip(keys, actions, names, strict=False)
            }
        self.help_text = ", ".join(f"{key}: {name}" for key, (_, name) in self.bindings.items())

    def get_action(self, pressed_keys: Sequence[str], pointer: PointerPosition) -> Any:
        """
        Return the action for the current input.

        :param pressed_keys: Bound keys that are down, in the order in which they were pressed
        :param pointer: Unused
        """
        return self.bindings[pressed_keys[-1]][0]


class BoxKeyMap:
    """
    Binds two keys to each element of a ``Box``. An element is 0 without input, or midway between bounds that exclude 0.

    :param space: Action space
    """

    repeat_delay_ms = 200
    uses_pointer = True

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        self.low = np.where(np.isfinite(low), low, np.minimum(high, 0) - 1)
        self.high = np.where(np.isfinite(high), high, np.maximum(low, 0) + 1)
        self.neutral = np.where((self.low <= 0) & (self.high >= 0), 0, (self.low + self.high) / 2)
        self.bindings = {"space": np.zeros(len(low))}
        descriptions = []
        for index, direction in enumerate(np.eye(len(low))):
            low_key, high_key = BOX_KEY_PAIRS[index]
            self.bindings |= {low_key: -direction, high_key: direction}
            descriptions.append(f"{low_key}/{high_key}: action[{index}]")
        descriptions += ["space: neutral action", f"mouse button: action[:{min(len(low), 2)}] follows the pointer"]
        self.help_text = ", ".join(descriptions)

    def get_action(self, pressed_keys: Sequence[str], pointer: PointerPosition) -> Any:
        """
        Return the action for the current input.

        :param pressed_keys: Bound keys that are down
        :param pointer: Position of the pointer, which is added to the first two elements
        """
        deflection = sum((self.bindings[key] for key in pressed_keys), np.zeros(len(self.neutral)))
        deflection[:2] += np.array(pointer or (0, 0))[: len(deflection)]
        amplitude = np.where(deflection > 0, self.high - self.neutral, self.neutral - self.low)
        values = self.neutral + deflection.clip(-1, 1) * amplitude
        values = values if self.space.dtype.kind == "f" else values.round()
        return values.reshape(self.space.shape).astype(self.space.dtype).clip(self.space.low, self.space.high)


def _make_key_map(env: gym.Env, action_keys: Sequence[tuple[str, str]]) -> DiscreteKeyMap | BoxKeyMap:
    space = env.action_space
    if isinstance(space, spaces.Discrete) and space.n <= len(DISCRETE_KEYS):
        return DiscreteKeyMap(env, space, action_keys)
    if isinstance(space, spaces.Box) and space.low.size <= len(BOX_KEY_PAIRS):
        return BoxKeyMap(space)
    raise ValueError(
        f"The keyboard supports up to {len(DISCRETE_KEYS)} Discrete actions or a Box of up to {len(BOX_KEY_PAIRS)} elements, "
        f"got {space}. Record with --policy, --model or --actions."
    )


class KeyboardPolicy:
    """
    Displays the environment and blocks until a key press or a click. Held inputs repeat at the environment's frame rate.

    Escape and closing the window raise ``KeyboardInterrupt``.

    :param env: Environment with ``render_mode="rgb_array"``
    :param action_keys: (key, action name) for each ``Discrete`` action. If empty, digits and letters are bound.
    """

    def __init__(self, env: gym.Env, action_keys: Sequence[tuple[str, str]] = ()) -> None:
        self.env, self.key_map = env, _make_key_map(env, action_keys)
        if env.render_mode != "rgb_array":
            raise ValueError(f'Recording from the keyboard requires render_mode="rgb_array", got {env.render_mode!r}.')
        self.window = Window("sb3-pgfdc record", "--solver, --model, --policy or --actions")
        self.pressed_keys: list[str] = []
        self.pointer: PointerPosition = None
        self.frame_duration_ms = 1000 / (env.metadata.get("render_fps") or 10)
        self.next_repeat_ms = 0.0
        print(f"{self.key_map.help_text}, escape: stop", flush=True)

    def __call__(self, obs: Any) -> Any:
        self._show_env()
        while True:
            is_held = bool(self.pressed_keys or self.pointer)
            # pygame's key repeat would queue events during a slow step. Repeat here instead, once the queue is empty.
            timeout_ms = min(self.next_repeat_ms - pygame.time.get_ticks(), EVENT_TIMEOUT_MS) if is_held else EVENT_TIMEOUT_MS
            event = pygame.event.wait(int(timeout_ms)) if timeout_ms >= 1 else pygame.event.poll()
            is_new_press, now_ms = self._handle_event(event), pygame.time.get_ticks()
            if is_new_press or (is_held and event.type == pygame.NOEVENT and now_ms >= self.next_repeat_ms - 1):
                # For a Box, a second key combines with the first without a delay.
                needs_delay = is_new_press and not (is_held and self.key_map.uses_pointer)
                self.next_repeat_ms = now_ms + (self.key_map.repeat_delay_ms if needs_delay else self.frame_duration_ms)
                return self.key_map.get_action(self.pressed_keys, self.pointer)
            if event.type == pygame.NOEVENT:
                pygame.display.flip()

    def _show_env(self) -> None:
        frame = np.asarray(self.env.render())
        if frame.ndim != 3:
            raise ValueError(
                f"env.render() must return an RGB image, got shape {frame.shape}. Record with --policy, --model or --actions."
            )
        self.window.show_frame(frame)

    def _handle_event(self, event: pygame.event.Event) -> bool:
        """Update the input state, and return whether the event presses a bound key or the mouse button."""
        if is_quit_event(event):
            raise KeyboardInterrupt
        key = pygame.key.name(event.key) if event.type in (pygame.KEYDOWN, pygame.KEYUP) else ""
        if key in self.key_map.bindings:
            self.pressed_keys = [other for other in self.pressed_keys if other != key]
            if event.type == pygame.KEYDOWN:
                self.pressed_keys.append(key)
            return event.type == pygame.KEYDOWN
        is_button_event = self.key_map.uses_pointer and getattr(event, "button", None) == pygame.BUTTON_LEFT
        is_click = is_button_event and event.type == pygame.MOUSEBUTTONDOWN
        if is_click or (self.pointer and event.type == pygame.MOUSEMOTION):
            (x, y), (width, height) = event.pos, pygame.display.get_window_size()
            self.pointer = 2 * x / width - 1, 1 - 2 * y / height
        elif is_button_event:
            self.pointer = None
        return is_click

    def close(self) -> None:
        """Close the window."""
        self.window.close()
