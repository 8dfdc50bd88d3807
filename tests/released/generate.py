"""
Store the cases of ``cases.py`` with the installed release: ``python -m tests.released.generate``.

Files are written to the working directory, whose path ends up in the run directories. Use an empty, neutral one.
"""

import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main
from tests.released import cases


def record_demo(path, env, seed=0):
    pg.record(env, path, getattr(env.unwrapped, "get_expert_action", "solver"), seed=seed, overwrite=True)
    return pg.load_demonstrations(path)[0]


def record_chain_demo(observation_type, is_continuous=False):
    env = gym.make(cases.CHAIN_ID, observation_type=observation_type, is_continuous=is_continuous)
    return record_demo(Path("demos", cases.get_chain_demo_name(observation_type, is_continuous)), env)


def generate_run(name, case):
    demo_path = f"demos/{name}.npz"
    env_kwargs = {"observation_type": "discrete"} if name == "table" else {}
    record_demo(demo_path, pg.adapt(gym.make(case.env_id, **env_kwargs)), case.demo_seed)
    flags = f"--demos {demo_path} -n {case.total_timesteps} --seed 0 --eval-freq {10**6} --eval-episodes 4 -f logs".split()
    if name in ("pick", "push", "maze"):
        flags += ["-params", "policy_kwargs:dict(net_arch=[16])"]
    main(["train", case.env_id, *case.flags, *flags])
    (run_directory,) = Path("logs").glob("*/*")
    for file_name in ("best_model.zip", "curve.png"):  # The first equals the final model, and nothing reads the second.
        (run_directory / file_name).unlink()
    next(run_directory.glob("*/command.txt")).write_text("python -m tests.released.generate")  # Without absolute paths.
    shutil.move(run_directory, f"runs/{name}")
    shutil.rmtree("logs")
    outputs = {f"runs/{name}": cases.collect_agent_actions(pg.load_agent(f"runs/{name}", seed=0))}
    if name == "map":
        model = PPO.load(next(Path("runs/map").glob("*.zip")))
        obs = pg.MiniGridMap(gym.make(case.env_id)).reset(seed=0)[0]
        outputs |= {f"map_input/{key}": value for key, value in obs.items()}
        outputs["policies/MapPolicy"] = cases.compute_policy_outputs(model, obs)
    return outputs


def generate_policy(name, case):
    demo = record_chain_demo(case.observation_type, case.is_continuous)
    env = pg.VecPGfDCPlus(cases.make_chain_vec_env(case.observation_type, case.is_continuous), demo)
    extra_kwargs = {RecurrentPPO: dict(lstm_hidden_size=8), QRDQN: dict(n_quantiles=4)}.get(case.algorithm, {})
    policy_kwargs = {} if name == "TablePolicy" else dict(net_arch=[8], **extra_kwargs)
    if issubclass(case.algorithm, OnPolicyAlgorithm):
        kwargs = dict(n_steps=8, n_epochs=1)
    else:
        kwargs = dict(buffer_size=200, learning_starts=16, train_freq=8)
    policy_class = getattr(pg, case.policy_name)
    model = case.algorithm(policy_class, env, batch_size=8, policy_kwargs=policy_kwargs, seed=0, device="cpu", **kwargs)
    model.learn(128, pg.IntrinsicRewardCallback()).save(f"policies/{name}.zip")
    return {f"policies/{name}": cases.compute_policy_outputs(model, demo.obs)}


def generate_rewards(observation_type, names):
    demo, path = record_chain_demo(observation_type), f"rewards/{observation_type}.zip"

    def make_wrapped_env(rewards):
        return pg.VecIntrinsicReward(cases.make_chain_vec_env(observation_type), *rewards, demos=demo)

    env = make_wrapped_env(map(cases.make_reward, names))
    policy = "MultiInputPolicy" if observation_type == "dict" else "MlpPolicy"
    model = PPO(policy, env, n_steps=8, batch_size=8, n_epochs=1, policy_kwargs=dict(net_arch=[]), seed=0, device="cpu")
    model.learn(512, pg.IntrinsicRewardCallback()).save(path)
    # Scores are recorded after loading, because the state of the running episodes is not stored.
    rewards = {name: cases.make_reward(name) for name in names}
    PPO.load(path, make_wrapped_env(rewards.values()), seed=1).learn(0, pg.IntrinsicRewardCallback())
    return {f"rewards/{observation_type}/{name}": cases.compute_reward_scores(rewards[name], demo) for name in names}


def compress_model(path):
    """Deflate the archive, and drop the description of the machine."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != "system_info.txt"}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def generate_all():
    for directory in ("demos", "runs", "policies", "rewards"):
        Path(directory).mkdir()
    outputs = {}
    for generate_case, table in (
        (generate_run, cases.RUN_CASES),
        (generate_policy, cases.POLICY_CASES),
        (generate_rewards, cases.REWARD_CASES),
    ):
        for name, case in table.items():
            outputs |= generate_case(name, case)
    np.savez_compressed("outputs.npz", **outputs)
    for path in Path().rglob("*.zip"):
        compress_model(path)


if __name__ == "__main__":
    generate_all()
