"""Map the GPU indices that a process uses onto NVML's, which ignore CUDA_VISIBLE_DEVICES."""

from collections.abc import Mapping, Sequence

Place = tuple[int, str | None]  # NVML's index of the card, and the UUID of a MIG instance on it


def visible_indices(
    cards: Sequence[str], slices: Mapping[str, int], variable: str | None, known: Sequence[str] | None
) -> dict[int, Place]:
    """Give the place of each GPU that the process can use, by the process's own index.

    `cards` holds NVML's UUIDs in its order, and `slices` the card of each MIG instance. `known` holds
    CUDA's own UUIDs once it is initialized. They settle the matter, since CUDA may order cards by speed.
    """
    if known:
        places = [
            _by_uuid(f"GPU-{uuid}", cards, slices) or _by_uuid(f"MIG-{uuid}", cards, slices) for uuid in known
        ]
        if any(places):
            return {index: place for index, place in enumerate(places) if place}
    if variable is None:
        return {index: (index, None) for index in range(len(cards))}
    listed: list[Place] = []
    for entry in variable.split(","):
        place = _by_entry(entry.strip(), cards, slices)
        if place is None:
            break  # as in CUDA, an invalid entry ends the list
        if place in listed:
            return {}  # and a repeated one hides every device
        listed.append(place)
    return dict(enumerate(listed))


def _by_entry(entry: str, cards: Sequence[str], slices: Mapping[str, int]) -> Place | None:
    if entry.isdecimal():
        return (int(entry), None) if int(entry) < len(cards) else None
    if entry.startswith("MIG-GPU-"):  # the older form, MIG-<card>/<instance>/<compute instance>
        return _by_uuid(entry.removeprefix("MIG-").partition("/")[0], cards, slices)
    return _by_uuid(entry, cards, slices) if entry.startswith(("GPU-", "MIG-")) else None


def _by_uuid(prefix: str, cards: Sequence[str], slices: Mapping[str, int]) -> Place | None:
    """Find the one device whose UUID starts so."""
    matches: list[Place] = [(index, None) for index, uuid in enumerate(cards) if uuid.startswith(prefix)]
    matches += [(index, uuid) for uuid, index in slices.items() if uuid.startswith(prefix)]
    return matches[0] if len(matches) == 1 else None
