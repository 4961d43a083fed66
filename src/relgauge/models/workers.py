"""Threads that each run a whole batch on their own cores, which is faster than splitting every small operation."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


class Workers:
    def __init__(self, device: torch.device) -> None:
        self._device, self._cores = device, torch.get_num_threads()
        self.count = max(n for n in (1, 2, 3, 4) if self._cores % n == 0) if device.type == "cpu" else 1
        # Freeing a block this large raises glibc's mmap threshold, so that smaller blocks are reused, not remapped.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        # The threads are kept, since each holds its own compiled kernels.
        self._pool = ThreadPoolExecutor(self.count, "relgauge-vlm", self._start)

    @contextmanager
    def pool(self) -> Iterator[ThreadPoolExecutor]:
        cores = torch.get_num_threads()
        try:
            yield self._pool
        except RuntimeError:  # such as a lack of memory
            self._pool.submit(int).result()  # a GPU has one worker, and what it has queued must end before a retry
            raise
        finally:
            torch.set_num_threads(cores)  # a worker's setting is also the default of threads that start later

    def _start(self) -> None:
        torch.get_num_threads()  # a thread's first call copies the default, and would undo the next line
        torch.set_num_threads(self._cores // self.count)
        torch.set_grad_enabled(False)
        if self._device.type == "cuda" and self._device.index is not None:
            torch.cuda.set_device(self._device)  # Triton launches on the thread's current GPU, by default the first
