"""The state of a server process, shared by the API and the console."""

import asyncio
import logging

from finalsay.auth.authenticator import Authenticator
from finalsay.cases.repository import warm_caches
from finalsay.errors import FinalsayError
from finalsay.ledger.group_commit import GroupCommit
from finalsay.service import Service
from finalsay.webhooks.sender import WebhookSender
from finalsay.workers.audit_worker import AuditWorker, ServiceFactory
from finalsay.workers.model_guides import ModelGuideCache

_log = logging.getLogger(__name__)


class Server:
    """A Service with its authenticator, group commit, webhook sender and worker processes."""

    def __init__(self, service: Service, service_factory: ServiceFactory) -> None:
        self.service = service
        self.authenticator = Authenticator(service.keys, service.settings)
        self.commits = GroupCommit(service.ledger)
        self.webhooks = WebhookSender(service.ledger)
        self.audit_worker = AuditWorker(service, service_factory)
        self.fit_worker = AuditWorker(service, service_factory)
        """Runs the jobs that can take minutes, so that they do not delay other audits."""
        self.model_guides = ModelGuideCache(service, self.audit_worker)

    async def load_models(self) -> None:
        """Load every program's model. An unloadable model is logged and does not stop the rest."""
        for program in await asyncio.to_thread(self.service.ledger.list_programs):
            try:
                await self.ensure_program_loaded(program)
            except Exception as error:
                # No case has been scored yet, so the message cannot contain case data.
                _log.error("Cannot load the model of %s: %s", program, error)
                if not isinstance(error, FinalsayError):
                    raise

    async def ensure_program_loaded(self, program: str) -> None:
        """Load the program's configuration and model in a thread, unless they are cached."""
        if not self.service.registry.is_warm(program):
            await asyncio.to_thread(warm_caches, self.service.registry, program)

    async def close(self) -> None:
        """Commit the pending writes, then stop the webhook sender and the worker processes."""
        await self.commits.close()
        await asyncio.to_thread(self.webhooks.stop)
        self.audit_worker.close()
        self.fit_worker.close()
