"""What `torch.utils.tensorboard` gives a program: a log of its numbers, as a table."""

from __future__ import annotations

import csv
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._base.errors import warn


class SummaryWriter:
    """Appends scalars to `scalars.csv` in `log_dir`. Anything else is dropped, with a warning."""

    def __init__(self, log_dir: Any = None, comment: str = "", **buffering: Any) -> None:
        self.log_dir = str(log_dir or Path("runs", time.strftime("%b%d_%H-%M-%S") + comment))
        self._path = Path(self.log_dir, "scalars.csv")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._append("tag", "step", "value", "time")

    def _append(self, *row: Any) -> None:
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(row)

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Any = None, walltime: float | None = None) -> None:
        self._append(tag, int(global_step or 0), float(scalar_value), walltime or time.time())

    def add_scalars(self, main_tag: str, tag_scalar_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        for tag, value in tag_scalar_dict.items():
            self.add_scalar(f"{main_tag}/{tag}", value, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("add_"):
            raise AttributeError(f"'SummaryWriter' object has no attribute '{name}'")

        def drop(*args: Any, **kwargs: Any) -> None:
            warn(f"{name} writes nothing: Tensor Workbench logs only scalars, to {self._path}")
            setattr(self, name, lambda *args, **kwargs: None)

        return drop

    def flush(self) -> None:
        """Each row is written as it is added."""

    close = flush

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
