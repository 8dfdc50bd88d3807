"""``sb3-pgfdc evaluate``: print the evaluation summary of a trained agent, and render it."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from sb3_pgfdc.cli.options import SUCCESS_HELP, add_constructor_arguments, parse_env_kwargs
from sb3_pgfdc.cli.run_options import add_vec_env_argument
from sb3_pgfdc.common.files import prepare_output_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="a run directory, or a model's zip")
    parser.add_argument("--episodes", type=int, default=100, help="default: 100")
    parser.add_argument("--seed", type=int, help="episode i starts from reset(seed=SEED + i) (default: as in train)")
    parser.add_argument("--env", help="an env id to use instead of the run's")
    add_constructor_arguments(parser)
    parser.add_argument("--success", metavar="KEY|MODULE:FUNCTION", help=SUCCESS_HELP)
    parser.add_argument("--n-eval-envs", type=int, default=10, metavar="N", help="envs that run side by side")
    add_vec_env_argument(parser)
    parser.add_argument("--video", metavar="FILE", help="write the first episodes to a .gif or an .mp4")
    parser.add_argument("--watch", action="store_true", help="show the first episodes in a window")
    parser.add_argument("--overwrite", action="store_true", help="replace the video if it exists")


def _check_arguments(args: Namespace) -> None:
    if min(args.episodes, args.n_eval_envs) < 1 or (args.seed or 0) < 0:
        raise ValueError(
            "--episodes and --n-eval-envs must be at least 1 and --seed at least 0, "
            f"got {args.episodes}, {args.n_eval_envs} and {args.seed}."
        )
    if args.video is not None and Path(args.video).suffix.lower() not in (".gif", ".mp4"):
        raise ValueError(f"--video must end with .gif or .mp4, got {args.video}.")
    if not Path(args.run).expanduser().exists() and not Path(f"{args.run}.zip").expanduser().exists():
        raise FileNotFoundError(f"There is no run at {args.run}. Pass the directory that train printed, or a model's zip.")


def run_command(args: Namespace) -> None:
    _check_arguments(args)
    video_path = args.video and prepare_output_path(args.video, args.overwrite)
    env_kwargs = parse_env_kwargs(args.env_kwargs)

    import torch as th

    from sb3_pgfdc.agent import evaluation
    from sb3_pgfdc.agent.env_pool import EnvPool
    from sb3_pgfdc.agent.loading import load_agent
    from sb3_pgfdc.agent.model_files import find_model_path
    from sb3_pgfdc.agent.resolution import can_render, get_time_limit_kwargs
    from sb3_pgfdc.agent.validation import VALIDATION_EPISODES, Validator
    from sb3_pgfdc.agent.workers import measure_parallel_step_seconds, select_vec_env
    from sb3_pgfdc.cli.summary import format_evaluation_summary
    from sb3_pgfdc.cli.video import show_episodes, write_video
    from sb3_pgfdc.envs.make import register_env

    th.set_num_threads(1)
    model_path = find_model_path(args.run)
    agent = load_agent(model_path)
    config = agent.metadata.config
    if args.env and ":" in args.env:
        with agent.metadata.prefer_modules(is_fallback=True):
            register_env(args.env)  # Imports the module that the user names, before the run's namesake.
    agent.metadata.config = replace(config, env_id=args.env or config.env_id, success=args.success or config.success)
    env_kwargs = config.eval_env_kwargs | env_kwargs
    with agent.make_env(**env_kwargs) as env:
        env_kwargs |= get_time_limit_kwargs(env, [])
        is_renderable = can_render(env)
    config = agent.metadata.config = replace(agent.metadata.config, eval_env_kwargs=env_kwargs)

    seed = evaluation.get_evaluation_seed(agent.run_seed) if args.seed is None else args.seed
    env_count, vec_env = min(args.n_eval_envs, args.episodes), args.vec_env or "auto"
    # Workers import the user's modules again, and must find the same ones as this process.
    with agent.metadata.prefer_modules(is_fallback=":" in (args.env or "")):
        step_seconds = measure_parallel_step_seconds(config.make_eval_env) if vec_env == "auto" and env_count > 1 else 0.0
        step_count = evaluation.estimate_evaluation_steps(agent.metadata, args.episodes)
        use_workers = select_vec_env(vec_env, step_seconds, env_count, step_count) != "dummy"
        with EnvPool.from_config(config, env_count, use_workers) as pool:
            if agent.metadata.deterministic is None:
                Validator(pool, agent.run_seed).select_action_mode(agent, min(max(args.episodes // 2, 1), VALIDATION_EPISODES))
            result = evaluation.evaluate_agent(agent, pool, args.episodes, seed)
            network_result = evaluation.evaluate_network(agent, pool, args.episodes, seed)
    print(format_evaluation_summary(agent, result, network_result, model_path, is_renderable, args.episodes), flush=True)
    if video_path:
        write_video(agent, env_kwargs, args.episodes, seed, video_path)
        print(f"Video: {video_path}")
    if args.watch:
        show_episodes(agent, env_kwargs, args.episodes, seed)
