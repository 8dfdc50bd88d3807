"""Exact k-nearest-neighbor search in stored features."""

import torch as th

BLOCK_SIZE = 64


class NearestNeighborMemory:
    """
    A batch of independent feature memories, which grow on demand.

    :param n_memories: Number of memories
    :param features_dim: Size of a feature vector
    :param device: Device of the stored features
    """

    def __init__(self, n_memories: int, features_dim: int, device: th.device) -> None:
        self.features = th.zeros(n_memories, BLOCK_SIZE, features_dim, device=device)
        # An infinite norm marks an empty row.
        self.squared_norms = th.full((n_memories, BLOCK_SIZE), th.inf, device=device)

    def reserve_rows(self, row_count: int) -> None:
        """Grow each memory to at least ``row_count`` rows."""
        while self.features.shape[1] < row_count:
            self.features = th.cat([self.features, th.zeros_like(self.features)], 1)
            self.squared_norms = th.cat([self.squared_norms, th.full_like(self.squared_norms, th.inf)], 1)

    def write_features(self, indices: th.Tensor, features: th.Tensor, row_count: int) -> None:
        """
        Store feature vectors.

        :param indices: Rows to write, of shape ``(n_memories, n)``
        :param features: Shape ``(n_memories, n, features_dim)``
        :param row_count: Number of rows in use after this call; greater than every index
        """
        self.reserve_rows(row_count)
        self.features.scatter_(1, indices[..., None].expand_as(features), features)
        self.squared_norms.scatter_(1, indices, features.square().sum(2))

    def pop_features(self, indices: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Remove the rows ``indices`` of each memory, and return their features and squared norms."""
        rows = self.features.index_select(1, indices), self.squared_norms.index_select(1, indices)
        self.squared_norms.index_fill_(1, indices, th.inf)
        return rows

    def clear_memories(self, mask: th.Tensor) -> None:
        """
        Remove all features from some memories.

        :param mask: Boolean tensor of shape ``(n_memories,)``
        """
        self.squared_norms[mask] = th.inf

    def find_squared_distances(self, queries: th.Tensor, k: int, row_count: int) -> th.Tensor:
        """
        Find the squared distances to the nearest stored features.

        :param queries: Shape ``(n_memories, n, features_dim)``
        :param k: Number of neighbors, at most ``BLOCK_SIZE``
        :param row_count: Number of rows in use
        :return: Shape ``(n_memories, n, k)``, unsorted, and padded with infinity if there are fewer than ``k`` features
        """
        row_count = -(-max(row_count, k) // BLOCK_SIZE) * BLOCK_SIZE
        return find_squared_distances(queries, self.features[:, :row_count], self.squared_norms[:, None, :row_count], k)


def find_squared_distances(queries: th.Tensor, features: th.Tensor, squared_norms: th.Tensor, k: int) -> th.Tensor:
    """
    Find the squared distances from each query to its nearest features.

    :param queries: Shape ``(n_memories, n_queries, features_dim)``
    :param features: Shape ``(n_memories, n_rows, features_dim)``
    :param squared_norms: Of ``features``, with shape ``(n_memories, 1 or n_queries, n_rows)``. Infinity excludes a row.
    :param k: Number of neighbors
    :return: Shape ``(n_memories, n_queries, min(k, n_rows))``, unsorted, with infinity for excluded rows
    """
    row_count = features.shape[1]
    k = min(k, row_count)
    # |x|² - 2 q·x ranks the rows with one matrix product, but loses precision, so the distances are recomputed below.
    ranking = th.baddbmm(squared_norms, queries, features.mT, alpha=-2)
    if row_count > 2 * k * BLOCK_SIZE and not row_count % BLOCK_SIZE:
        # The neighbors lie in the k blocks with the smallest minima, and amin is much faster than topk.
        blocks = ranking.unflatten(2, (-1, BLOCK_SIZE)).amin(3).topk(k, largest=False, sorted=False).indices
        candidates = (blocks[..., None] * BLOCK_SIZE + th.arange(BLOCK_SIZE, device=blocks.device)).flatten(2)
        smallest, candidate_indices = ranking.gather(2, candidates).topk(k, largest=False, sorted=False)
        indices = candidates.gather(2, candidate_indices)
    else:
        smallest, indices = ranking.topk(k, largest=False, sorted=False)
    neighbors = features.gather(1, indices.flatten(1)[..., None].expand(-1, -1, queries.shape[2]))
    differences = neighbors.unflatten(1, (-1, k)) - queries[:, :, None]
    return differences.square().sum(3).masked_fill(smallest.isinf(), th.inf)
