"""Selection of the hooks that a trainer runs."""

from sb3_pgfdc.training.cloning.hook import BehaviorCloningHook
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook, TrainingHookProvider
from sb3_pgfdc.training.replay import DemoReplayHook

DEFAULT_HOOK_CLASSES = (BehaviorCloningHook, DemoReplayHook)


def build_hooks(context: TrainingContext) -> dict[str, TrainingHook]:
    """Build, by name, the default hooks that the wrapper enables and the policy does not replace, then the policy's own."""
    policy = context.model.policy
    policy_hooks = policy.make_training_hooks(context) if isinstance(policy, TrainingHookProvider) else []
    replaced_names = {name for hook in policy_hooks for name in (hook.name, *hook.replaces)}
    default_hooks = [
        hook_class(context)
        for hook_class in DEFAULT_HOOK_CLASSES
        if hook_class.name not in replaced_names and hook_class.is_enabled(context)
    ]
    return {hook.name: hook for hook in (*default_hooks, *policy_hooks)}
