"""Run draws through joblib, locally or on a cluster."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

import joblib
import numpy as np
from numpy.typing import NDArray
lazy from ray.util.joblib import register_ray

from finalsay.errors import InvalidInput
from finalsay.simulation.fitting import OverrideScenario

Backend = Literal["loky", "threading", "dask", "ray"]
type RunDraws = Callable[[OverrideScenario, int], NDArray[np.float64]]

_DRAWS_PER_TASK = 5
_TASKS_PER_WORKER = 4
_ADDRESS_ARGUMENT = {"dask": "scheduler_host", "ray": "ray_address"}


@dataclass(frozen=True)
class WorkerPool:
    """The validated joblib configuration."""

    jobs: int = -1
    """joblib's `n_jobs`: -1 uses every core."""
    backend: Backend = "loky"
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.jobs == 0 or not -1 <= self.jobs <= 10_000:
            raise InvalidInput(
                f"--jobs must be from 1 to 10,000, or -1 for every core, not {self.jobs}."
            )
        if (self.backend in _ADDRESS_ARGUMENT) != (self.cluster is not None):
            raise InvalidInput("--backend dask or ray and --cluster ADDRESS go together.")

    @contextmanager
    def open_runner(self, on_progress: Callable[[int], None]) -> Iterator[RunDraws]:
        """Start the workers and yield a function that returns one (AUC, AUC-PR) row per draw."""
        with ExitStack() as stack:
            stack.enter_context(self._configure_backend())
            parallel = stack.enter_context(joblib.Parallel(n_jobs=self.jobs, batch_size=1))
            batch_size = (
                max(joblib.effective_n_jobs(self.jobs), 1) * _TASKS_PER_WORKER * _DRAWS_PER_TASK
            )

            # Report progress per batch, because some backends cannot stream results.
            def run_draws(scenario: OverrideScenario, draw_count: int) -> NDArray[np.float64]:
                results = []
                for batch_start in range(0, draw_count, batch_size):
                    draw_numbers = range(batch_start, min(batch_start + batch_size, draw_count))
                    for task_result in parallel(
                        joblib.delayed(scenario.evaluate_draws)(
                            draw_numbers[start : start + _DRAWS_PER_TASK]
                        )
                        for start in range(0, len(draw_numbers), _DRAWS_PER_TASK)
                    ):
                        results += task_result
                    on_progress(len(draw_numbers))
                return np.array(results)

            yield run_draws

    def _configure_backend(self) -> joblib.parallel_config:
        """Return joblib's configuration, or raise `InvalidInput` if the backend is unavailable."""
        address = {_ADDRESS_ARGUMENT[self.backend]: self.cluster} if self.cluster else {}
        try:
            if self.backend == "ray":
                register_ray()
            return joblib.parallel_config(backend=self.backend, **address)
        except ImportError:
            package = "dask[distributed]" if self.backend == "dask" else "ray"
            raise InvalidInput(f"Install {package} to use --backend {self.backend}.") from None
        except (OSError, ValueError) as error:
            raise InvalidInput(f"The cluster at {self.cluster} cannot be used: {error}") from None
