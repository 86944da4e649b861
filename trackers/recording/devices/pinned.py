"""Lends pinned memory for copies from a CUDA device, and never frees it.

Freeing a pinned tensor that a copy has used calls CUDA from a destructor. After a device-side assert that
call fails and aborts the process, in place of the program's own exception. So PyTorch is only ever given
views that it does not know for its own pinned memory.
"""

import weakref
from collections import defaultdict, deque
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_SMALLEST = 1 << 12
_OFFSET = 64  # PyTorch knows its blocks by their first address
_blocks: list[Bytes] = []
_returned: defaultdict[int, deque[Bytes]] = defaultdict(deque)  # by their size


def borrow(size: int) -> Bytes:
    """`size` bytes and then a flag of 0, which the borrower must have set by its last copy.

    They are lent again once the flag is set and the array is gone, with all tensors that were made from it.
    """
    whole = max(_SMALLEST, 1 << (size + _OFFSET).bit_length())
    block = _free_block(_returned[whole])
    if block is None:
        block = torch.empty(whole, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
        _blocks.append(block)
    # The flag has one place in a block, whatever the size, and the values start at a multiple of 16.
    memory = block[-1 - size - (-size - 1) % 16 :]
    memory[-1] = 0
    weakref.finalize(memory, _returned[whole].append, block)
    return memory


def _free_block(returned: deque[Bytes]) -> Bytes | None:
    with suppress(IndexError):
        if (block := returned.popleft())[-1]:
            return block
        returned.append(block)  # its borrower did not wait for the copy
    return None
