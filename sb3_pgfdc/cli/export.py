"""``sb3-pgfdc export``: write a trained agent as one ONNX file."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from dataclasses import replace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="a run directory, or a model's zip")
    parser.add_argument("-o", "--output", default="agent.onnx", metavar="FILE", help="default: agent.onnx")
    parser.add_argument("--env", help="the env's id, for a model that stores none and that stacks frames or reads images")
    parser.add_argument("--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules to import first")


def run_command(args: Namespace) -> None:
    import onnx

    from sb3_pgfdc.agent.export.exporter import export_loaded_agent
    from sb3_pgfdc.agent.loading import load_agent
    from sb3_pgfdc.envs.make import get_wrapper_name

    agent = load_agent(args.run)
    config = agent.metadata.config
    with replace(config, env_id=args.env).make_env() if args.env else nullcontext() as env:
        output_path = export_loaded_agent(agent, args.output, env)
    print(f"Wrote {output_path}, and checked it against the agent.")
    graph = onnx.load(output_path, format="protobuf").graph
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            tensor_type = value.type.tensor_type
            shape = ", ".join(str(axis.dim_param or axis.dim_value) for axis in tensor_type.shape.dim)
            print(f"  {role} {value.name}: {onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)} ({shape})")
    if not agent.deterministic:
        print("The file samples its actions, as the agent did in evaluation.")
    if config.wrappers:
        names = ", ".join(map(get_wrapper_name, config.wrappers))
        print(f"The file does not include the env wrappers. Apply them as in training: {names}.")
