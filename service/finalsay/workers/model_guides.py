"""Serve model guides and outcome rates from a cache, which the audit worker fills."""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any

from finalsay.auth.roles import Caller
from finalsay.model_guide.access import require_guide_access
from finalsay.model_guide.guide import build_model_guide, compute_score_bands
from finalsay.schemas.assessments import Assessment
from finalsay.schemas.model_guide import ModelGuide, ModelGuideQuery, OutcomeRate, ScoreBand
from finalsay.service import Service
from finalsay.workers.audit_worker import AuditWorker

MAX_AGE_SECONDS = 600


class ModelGuideCache:
    """Runs each job once per model, program version and `MAX_AGE_SECONDS`."""

    def __init__(self, service: Service, worker: AuditWorker) -> None:
        self._service, self._worker = service, worker
        self._jobs: dict[tuple[object, ...], tuple[float, asyncio.Task[Any]]] = {}

    async def fetch_guide(self, caller: Caller, program: str, query: ModelGuideQuery) -> ModelGuide:
        """Return the guide to the model in use.

        Raises:
            Forbidden: If the reader's arm or an intervention may hide the advice or its factors.
        """
        state = await asyncio.to_thread(self._service.registry.load_state, program)
        require_guide_access(self._service.decisions, caller, state, query)
        model = state.active if state.program.model.source == "hosted" else None
        guide: ModelGuide = await self._run_cached(build_model_guide, program, model, state.version)
        return guide

    async def fetch_outcome_rate(self, program: str, assessment: Assessment) -> OutcomeRate:
        """Return the outcome rate for the advice in `assessment`, which is the caller's view."""
        advice = assessment.advice
        if not (advice and advice.shows_outcome_rate) or advice.probability is None:
            return OutcomeRate(similar_cases=None)
        bands: list[ScoreBand] = await self._run_cached(
            compute_score_bands, program, advice.model, assessment.program_version
        )
        matches = (
            band
            for band in bands
            if band.low <= advice.probability < band.high or advice.probability == band.high == 1
        )
        return OutcomeRate(similar_cases=next(matches, None))

    async def _run_cached(
        self, job: Callable[..., Any], program: str, model: str | None, version: int
    ) -> Any:
        now, key = time.monotonic(), (job, program, model, version)
        self._jobs = {
            cached_key: (started, task)
            for cached_key, (started, task) in self._jobs.items()
            if not task.done()
            or not (task.cancelled() or task.exception() or now - started > MAX_AGE_SECONDS)
        }
        if key not in self._jobs:
            # Requests share the job, so it must outlive the first one's context and connection.
            coroutine = self._worker.run_job(job, program, model)
            self._jobs[key] = now, asyncio.create_task(coroutine, context=Context())
        return await asyncio.shield(self._jobs[key][1])
