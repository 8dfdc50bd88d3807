"""Classification of the observation's elements, from one demonstration and the first steps of some episodes."""

import numpy as np

# A probe is the initial observation of an episode and the observation after this many steps with random actions.
PROBE_STEPS = 4
MAX_EVENTS = 6
# An element has started to move once it has covered this fraction of its largest displacement.
ONSET_FRACTION = 0.07
FINAL_EVENT = -1


def find_onset(values: np.ndarray) -> int:
    """Return the first index at which ``values`` has clearly left its initial value, or 0 if it is constant."""
    displacement = np.abs(values - values[0])
    return int(np.argmax(displacement > ONSET_FRACTION * displacement.max()))


def find_motion_start(distances: np.ndarray) -> int:
    """Return the step from which ``distances`` changes at speed up to its onset. A slow nudge before that is left out."""
    speeds, index = np.abs(np.diff(distances)), max(find_onset(distances) - 1, 0)
    while index > 0 and speeds[index - 1] > 0.4 * speeds.max():
        index -= 1
    return index


class ElementStatistics:
    """
    Properties of each element of a flat observation. None depends on the order, the signs or the units of the elements.

    :param demo_obs: Observations of the demonstration, of shape ``(n_steps + 1, n_elements)``
    :param probes: Probes of shape ``(n_probes, 2, n_elements)``
    :ivar is_passive: Whether actions have no immediate effect on the element, as on an object that is not yet held
    :ivar is_distinct: Whether the element is neither constant, nor a copy of another, nor another's previous value
    :ivar is_randomized: Whether its initial value differs between episodes
    :ivar is_moving: Whether it changes in the demonstration
    :ivar is_binary: Whether it has taken at most two values, as a flag does
    :ivar is_anchor: Whether it is passive and randomized, as the position of an object or a goal is
    :ivar is_manipulated: Whether it is passive, and the demonstration moves it by far more than a probe does
    :ivar events: Pairs of a step and the passive element that starts to move there, then the end with ``FINAL_EVENT``
    :ivar first_contact_step: Step at which the first passive element starts to move, or 0
    """

    def __init__(self, demo_obs: np.ndarray, probes: np.ndarray) -> None:
        self.demo_obs, self.initial_obs = demo_obs, probes[:, 0]
        self.initial_std, demo_range = self.initial_obs.std(0), np.ptp(demo_obs, axis=0)
        all_obs = np.vstack([self.initial_obs, probes[:, -1], demo_obs])
        self.mean, self.scale = all_obs.mean(0), np.maximum(all_obs.std(0), 1e-6)
        self.covariance = np.atleast_2d(np.cov(all_obs.T, bias=True))
        self.correlations = self.covariance / np.outer(self.scale, self.scale)
        magnitude = np.maximum(np.maximum(self.initial_std, demo_range / 3), 1e-9)

        # An object that settles under gravity changes in every probe alike, so only deviations from the median count.
        changes = probes[:, -1] - probes[:, 0]
        is_unaffected = np.abs(changes - np.median(changes, 0)) < 0.02 * magnitude
        # A range sensor is constant only while it is saturated, so probes with an atypical initial value count separately.
        is_atypical = np.abs(self.initial_obs - np.median(self.initial_obs, 0)) > 0.1 * self.initial_std + 1e-9
        atypical_count = is_atypical.sum(0)
        self.is_passive = (is_unaffected.mean(0) >= 0.8) & ((is_unaffected & is_atypical).sum(0) >= 0.7 * atypical_count)

        self.is_distinct = (self.scale > 1e-6) & ~self._find_copies() & ~self._find_delayed_copies(demo_range)
        central_range = np.ptp(np.quantile(self.initial_obs, [0.1, 0.9], axis=0), axis=0)
        # Sensor noise also varies between initial observations. Second differences measure it, whatever the motion.
        noise_std = np.median(np.abs(np.diff(demo_obs, 2, axis=0)), 0) / 1.65 if len(demo_obs) > 2 else 0
        self.is_randomized = (self.initial_std > np.maximum(0.01 * demo_range, 2 * noise_std)) & (central_range > 1e-5)
        self.is_moving = demo_range > 0.1 * self.initial_std + 1e-6
        self.is_binary = ((all_obs == all_obs.min(0)) | (all_obs == all_obs.max(0))).all(0)
        self.is_anchor = self.is_passive & self.is_randomized & self.is_distinct & (atypical_count >= 3)
        self.onsets = np.array([find_onset(values) for values in demo_obs.T])

        usual_change = np.ptp(np.quantile(changes, [0.1, 0.9], axis=0), axis=0)
        self.is_manipulated = self.is_passive & self.is_moving & self.is_distinct & (demo_range > 4 * usual_change)
        self.events = self._select_events(np.flatnonzero(self.is_manipulated), demo_range / magnitude)
        is_manipulated_anchor = self.is_manipulated & self.is_anchor
        is_object = is_manipulated_anchor if is_manipulated_anchor.any() else self.is_manipulated
        self.first_contact_step = find_motion_start(
            np.linalg.norm(((demo_obs - demo_obs[0]) / magnitude)[:, is_object], axis=1)
        )
        self.events.append((len(demo_obs) - 1, FINAL_EVENT))

    def find_observed_differences(self, anchor: int) -> np.ndarray:
        """Return, for each element, whether a third element is its difference from ``anchor``, in any unit."""
        covariance, variances = self.covariance, self.scale**2
        difference_std = np.sqrt(np.maximum(variances + variances[anchor] - 2 * covariance[anchor], 1e-12))
        difference_correlations = (covariance - covariance[anchor]) / np.outer(difference_std, self.scale)
        is_other = np.abs(self.correlations) < 1 - 1e-4
        # If ``anchor`` moves and the third element is a fixed anchor, then ``anchor`` is the difference.
        is_third = is_other & is_other[anchor] & ~(self.is_moving[anchor] & self.is_anchor & ~self.is_moving)
        return ((np.abs(difference_correlations) > 1 - 1e-6) & is_third).any(1) & is_other[anchor]

    def _find_copies(self) -> np.ndarray:
        is_correlated = self.correlations > 1 - 1e-6
        has_same_mean = np.abs(self.mean[:, None] - self.mean) < 1e-4 * self.scale
        return np.triu(is_correlated & has_same_mean, 1).any(0)

    def _find_delayed_copies(self, demo_range: np.ndarray) -> np.ndarray:
        current, previous = self.demo_obs[1:], self.demo_obs[:-1]
        differences = np.array([np.abs(values[:, None] - previous).max(0).min() for values in current.T])
        return differences < 1e-4 * demo_range

    def _select_events(self, triggers: np.ndarray, relative_range: np.ndarray) -> list[tuple[int, int]]:
        """Keep one trigger of those that start together, preferring anchors and large motions."""
        events: list[tuple[int, int]] = []
        for index in sorted(
            triggers, key=lambda index: (not self.is_anchor[index], -relative_range[index], self.onsets[index])
        ):
            if len(events) < MAX_EVENTS and all(abs(self.onsets[index] - step) > 1 for step, _ in events):
                events.append((int(self.onsets[index]), int(index)))
        return events
