"""What `torch.utils.tensorboard` gives a program: its numbers as a table, and the rest of its log as files."""

from __future__ import annotations

import csv
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._base.errors import warn
from ..serialization import save


class SummaryWriter:
    """Appends scalars to `scalars.csv` in `log_dir`. Any other `add_KIND` saves its arguments in the folder `KIND`."""

    def __init__(
        self, log_dir: Any = None, comment: str = "", purge_step: int | None = None, max_queue: int = 10,
        flush_secs: float = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        self.log_dir = str(log_dir or Path("runs", time.strftime("%b%d_%H-%M-%S") + comment))
        self._path = Path(self.log_dir, f"scalars{filename_suffix}.csv")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._append("tag", "step", "value", "time")
        if purge_step is not None:
            warn(f"{self._path} keeps every row: where a step from {purge_step} on repeats, take the later one")

    def get_logdir(self) -> str:
        return self.log_dir

    def _append(self, *row: Any) -> None:
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(row)

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: Any = None, walltime: float | None = None,
        new_style: bool = False, double_precision: bool = False,
    ) -> None:  # fmt: skip
        self._append(tag, int(global_step or 0), float(scalar_value), walltime or time.time())

    def add_scalars(self, main_tag: str, tag_scalar_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        for tag, value in tag_scalar_dict.items():
            self.add_scalar(f"{main_tag}/{tag}", value, *args, **kwargs)

    def add_graph(self, model: Any, *args: Any, **kwargs: Any) -> None:
        self._keep("graph", (repr(model),), {})

    def add_figure(self, tag: str, figure: Any, global_step: Any = None, *args: Any, **kwargs: Any) -> None:
        for each in figure if isinstance(figure, list) else [figure]:
            each.savefig(picture := self._new_file("figure", ".png"))
            save({"args": (tag, picture.name, global_step), "kwargs": {}}, picture.with_suffix(".pt"))

    def _new_file(self, kind: str, suffix: str) -> Path:
        (folder := Path(self.log_dir, kind)).mkdir(exist_ok=True)
        return folder / f"{time.time_ns()}-{uuid.uuid4().hex[:6]}{suffix}"  # In order, and apart from other writers'.

    def _keep(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        save({"args": args, "kwargs": kwargs}, self._new_file(kind, ".pt"))

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("add_"):
            raise AttributeError(f"'SummaryWriter' object has no attribute '{name}'")
        return lambda *args, **kwargs: self._keep(name.removeprefix("add_"), args, kwargs)

    def flush(self) -> None:
        """Everything is written as it is added."""

    close = flush

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
