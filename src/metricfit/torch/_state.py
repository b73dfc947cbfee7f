"""How a loss is pickled, and how its running state follows it from device to device without changing precision."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from metricfit._checks import Array
from metricfit.torch import _released

# A buffer with a column for each class starts with room for this many. Its shape is then known before any scores are,
# which `AveragedModel` and `torch.distributed.checkpoint` need, since they copy into the buffers of a fresh module.
CAPACITY = 1024
# A model may go on from its checkpoint under another metric or game, which has no use for the state of the first.
_OF_ANY_GAME = "binary_counts binary_log2_multipliers class_counts class_log2_multipliers class_smoothing counts queue"


class PickledLoss(nn.Module):
    """Its pickle holds its arguments and its state as plain values, from which ``_derive`` makes the rest again."""

    _version = _released.FORMAT
    _derived: ClassVar[tuple[str, ...]] = ()

    def _derive(self) -> None:
        """Set the attributes that ``_derived`` names."""

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in super().__getstate__().items() if name not in self._derived}
        return attributes | {"format": self._version}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_released.current_attributes(state))
        self._derive()


class StatefulLoss(PickledLoss):
    """Every part of the state starts at 0, which is also what it loads from a checkpoint that lacks it."""

    _buffers: dict[str, Any]
    # Each part's values, which outlast a cast that assigns the buffer's `data`, as FSDP's mixed precision does.
    _parts: dict[str, Tensor]

    def _keep(self, parts: dict[str, Array]) -> None:
        """Register the parts that the module does not have yet."""
        for name, part in parts.items():
            if name not in self._buffers:
                self.register_buffer(name, torch.zeros(part.shape, dtype=torch.from_numpy(part).dtype))
        self._parts = {name: self._buffers[name].detach() for name in parts}

    def _state(self) -> dict[str, Tensor]:
        for name, kept in self._parts.items():
            if self._buffers[name].dtype != kept.dtype or self._buffers[name].device != kept.device:
                self._undo_cast(name)
        return self._buffers

    @torch.compiler.disable
    def _undo_cast(self, name: str) -> None:
        part, kept = self._buffers[name], self._parts[name]
        if part.dtype != kept.dtype:
            part.data = kept.to(part.device)
        self._parts[name] = part.detach()

    def _make_room(self, name: str, n_rows: int, n_columns: int) -> Tensor:
        part = self._buffers[name]
        if part.shape[0] < n_rows or part.shape[1] < n_columns:
            padding = (0, max(0, n_columns - part.shape[1]), 0, max(0, n_rows - part.shape[0]))
            self._replace(name, lambda: nn.functional.pad(part, padding))
        return self._buffers[name]

    def _bring(self, name: str, device: torch.device) -> None:
        """Move a part, if need be. One on the meta device holds no values, and starts afresh."""
        part = self._buffers[name]
        if part.device != device and not (device.type == "mps" and part.dtype == torch.float64):
            self._replace(name, lambda: torch.zeros_like(part, device=device) if part.is_meta else part.to(device))

    def _replace(self, name: str, make: Callable[[], Tensor]) -> None:
        if torch.compiler.is_compiling():
            setattr(self, name, make())
        else:
            with torch.inference_mode(False):  # a validation pass may come first
                self._buffers[name] = make()
                self._parts[name] = self._buffers[name].detach()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        parts = {name: self._state()[name] for name in self._parts}
        self._buffers.update({name: torch.empty(0, device=part.device) for name, part in parts.items()})
        try:
            super()._apply(fn, recurse)
            devices = {name: self._buffers[name].device for name in parts}
        finally:
            self._buffers.update(parts)
        for name, device in devices.items():
            self._bring(name, device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._state()
        return super().__getstate__()

    def _save_to_state_dict(self, *arguments: Any) -> None:
        self._state()
        super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: Any, *arguments: Any) -> None:
        """Torch hands each module a copy of the dict, which may therefore be changed."""
        names = {*self._parts, *_OF_ANY_GAME.split()}
        saved = {name: state_dict.pop(prefix + name) for name in names if prefix + name in state_dict}
        saved = _released.current_state(saved, metadata.get("version"))
        for name in self._parts:
            part, own = self._state()[name], saved.get(name)
            if own is None or (name == "queue" and own.shape != part.shape):
                own = torch.zeros_like(part, device="cpu" if part.is_meta else part.device)
            elif part.ndim == own.ndim == 2 and name in ("class_counts", "calibration"):
                n_rows, n_columns = self._make_room(name, *own.shape).shape
                own = nn.functional.pad(own, (0, n_columns - own.shape[1], 0, n_rows - own.shape[0]))
            state_dict[prefix + name] = own
        super()._load_from_state_dict(state_dict, prefix, metadata, *arguments)
        self._parts = {name: self._buffers[name].detach() for name in self._parts}
