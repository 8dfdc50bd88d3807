"""Shortest paths on a lattice, as a layer without parameters."""

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_pgfdc.objects.encoder import ResizableModule

UNREACHABLE_COST = 1e4
MAX_PATH_LENGTH = 200
CONVERGENCE_CHECK_INTERVAL = 4


class ShortestPathLayer(ResizableModule):
    """
    Value iteration on a lattice whose nodes have entry costs.

    :ivar successors: The node that each move reaches from each node. The index after the last node stands for the outside.
    """

    successors: th.Tensor

    def set_moves(self, moves: np.ndarray, shape: tuple[int, int]) -> None:
        """
        Define the lattice.

        :param moves: Change of the row and the column by each move
        :param shape: Numbers of rows and columns
        """
        nodes = np.indices(shape).reshape(2, -1).T + moves[:, None]
        is_inside = ((nodes >= 0) & (nodes < shape)).all(2)
        self.set_buffers(successors=np.where(is_inside, nodes @ [shape[1], 1], shape[0] * shape[1]))

    def forward(self, costs: th.Tensor, is_target: th.Tensor, start_nodes: th.Tensor) -> th.Tensor:
        """
        Return the cost of the cheapest path to each kind of target that begins with each move.

        :param costs: Cost of entering each node, of shape ``(batch, nodes)``. Entering a target costs 1 instead.
        :param is_target: Of shape ``(batch, kinds, nodes)``
        :param start_nodes: Of shape ``(batch,)``
        :return: Of shape ``(batch, kinds, moves)``
        """
        successors = self.successors.long()
        move_count, node_count, kind_count = *map(int, successors.shape), int(is_target.shape[1])
        # With the nodes on the first axis, looking up successors copies whole rows. The outside is its own successor.
        indices = F.pad(successors, (0, 1), value=node_count).flatten()
        values = F.pad(th.where(is_target, 1.0, UNREACHABLE_COST), (0, 1), value=UNREACHABLE_COST)
        values, costs = values.permute(2, 0, 1).contiguous(), F.pad(costs, (0, 1)).T[:, :, None].contiguous()
        for iteration in range(min(node_count // 2, MAX_PATH_LENGTH)):
            best_values = values.index_select(0, indices).reshape(move_count, node_count + 1, -1, kind_count).amin(0)
            values, previous_values = values.minimum(costs + best_values), values
            # An exported graph cannot stop early. Further iterations do not change the result.
            if iteration % CONVERGENCE_CHECK_INTERVAL == 0 and not th.jit.is_tracing() and values.equal(previous_values):
                break
        next_nodes = successors.T[start_nodes][:, None].expand(-1, kind_count, -1)
        return values.permute(1, 2, 0).gather(2, next_nodes)
