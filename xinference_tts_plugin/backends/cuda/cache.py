"""A key/value cache that can grow under captured graphs."""

import torch

from ...modeling.kv_cache import KVCache


class MovableCache(KVCache):
    """A graph fixes its kernels' arguments, so the kernels read this cache's address and capacity from `location`."""

    def __init__(self, source: KVCache) -> None:
        super().__init__(source.data)
        self.location = torch.empty(2, dtype=torch.int64, device=self.data.device)
        self._publish()

    def resize(self, capacity: int, lengths: list[int]) -> None:
        try:
            super().resize(capacity, lengths)
        finally:  # it moves even if it has no room to grow
            self._publish()

    def _publish(self) -> None:
        self.location.copy_(torch.tensor([self.data.data_ptr(), self.capacity]))
