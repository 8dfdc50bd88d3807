"""The ``sb3-pgfdc`` command. Each subcommand is a module with ``add_arguments(parser)`` and ``run_command(args)``."""
