"""Recording with the keyboard and the mouse, in a real window on a virtual X display."""

import os
import shutil
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.keyboard import BoxKeyMap
from tests.utils import CLI_EXECUTABLE, PROJECT_ROOT, RandomObservationEnv, start_process

TIMEOUT_SECONDS = 60

INTERRUPTED_RECORDING_SCRIPT = """
import signal
import gymnasium as gym
import sb3_pgfdc

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background process inherits SIG_IGN.
env = gym.make("MountainCar-v0", render_mode="rgb_array", max_episode_steps=2)
env = gym.wrappers.TransformReward(env, lambda reward: print("step", flush=True) or reward)
sb3_pgfdc.record(env, "demo.npz", episodes=9)
"""


@pytest.fixture
def display_environ():
    """Environment variables that select a new Xvfb display."""
    if not (os.environ.get("CI") or all(map(shutil.which, ["Xvfb", "xdotool"]))):
        pytest.skip("requires Xvfb and xdotool")
    with start_process(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        yield {**os.environ, "DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}


def send_input(display_environ, process, xdotool_command):
    focus_command = ["xdotool", "search", "--sync", "--onlyvisible", "--pid", str(process.pid), "windowfocus"]
    subprocess.run(focus_command, env=display_environ, check=True, timeout=TIMEOUT_SECONDS)
    subprocess.run(["xdotool", "sleep", "1", *xdotool_command.split()], env=display_environ, check=True)


def test_keyboard_records_minigrid_actions(display_environ):
    """An unbound key is ignored, and escape discards the unfinished episode."""
    command = [CLI_EXECUTABLE, "record", "MiniGrid-Empty-5x5-v0", "-o", "demo.npz", "--episodes", "3"]
    with start_process(command, env=display_environ) as process:
        send_input(display_environ, process, "key Up x Up space Right Up Up Left Escape")
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert [episode.acts.tolist() for episode in pg.load_demonstrations("demo.npz")] == [[2, 2, 5, 1, 2, 2]]


def test_keyboard_interrupt_keeps_finished_episodes(display_environ):
    command = [sys.executable, "-c", INTERRUPTED_RECORDING_SCRIPT]
    with start_process(command, env=display_environ, stdout=subprocess.PIPE, text=True) as process:
        send_input(display_environ, process, "key Left 1 Right")
        for _ in range(3):
            next(line for line in process.stdout if line == "step\n")
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert [episode.acts.tolist() for episode in pg.load_demonstrations("demo.npz")] == [[0, 1]]


@pytest.mark.parametrize(
    ("xdotool_command", "expected_torque"),
    [
        ("keydown Left", -2),
        ("keydown space", 0),
        ("getwindowfocus mousemove --window %1 375 100 mousedown 1", 1),  # Three quarters of Pendulum's 500 pixels.
    ],
)
def test_keyboard_repeats_held_box_input(xdotool_command, expected_torque, display_environ):
    command = [CLI_EXECUTABLE, "record", "Pendulum-v1", "-o", "demo.npz", "--env-kwargs", "max_episode_steps:3"]
    with start_process(command, env=display_environ) as process:
        send_input(display_environ, process, xdotool_command)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert pg.load_demonstrations("demo.npz")[0].acts.tolist() == [[expected_torque]] * 3


def test_escape_stops_evaluate_watch(display_environ):
    """The goal is unreachable, so without the key press 2,500 frames at 30 per second would exceed the timeout."""
    run_directory = PROJECT_ROOT / "tests/released/MountainCar-v0_1"
    options = ["--episodes", "5", "--watch", "--env-kwargs", "goal_velocity:9", "max_episode_steps:500"]
    with start_process([CLI_EXECUTABLE, "evaluate", run_directory, *options], env=display_environ) as process:
        send_input(display_environ, process, "key Escape")
        assert process.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize(
    ("pressed_keys", "pointer", "expected_action"),
    [
        (["space"], None, [0, 0, 3]),
        (["right", "up", "a"], None, [4, 1, 2]),
        (["left", "right", "q"], None, [0, 0, 4]),
        ([], (-0.5, 0.25), [-1, 0.25, 3]),
        (["right"], (0.5, -3), [4, -1, 3]),
    ],
)
def test_box_key_map_uses_bounds_of_each_element(pressed_keys, pointer, expected_action):
    space = spaces.Box(np.float32([-2, -np.inf, 2]), np.float32([4, np.inf, 4]))
    assert BoxKeyMap(space).get_action(pressed_keys, pointer).tolist() == expected_action


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: "Pendulum-v1", "no display"),
        (lambda: gym.make("Pendulum-v1"), "rgb_array"),
        (lambda: RandomObservationEnv(action_space=spaces.Box(-1, 1, (11,))), "up to 10 elements"),
    ],
)
def test_keyboard_requirements(make_env, message, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(ValueError, match=message):
        pg.record(make_env(), "demo.npz")
