"""Carry out `rowgate reload` and `rowgate drop`, and answer each once it has taken full effect."""

import logging
from pathlib import Path

from store.config.load import load_config
from store.errors import OperatorError
from store.queue.commands import Answer, Command, Drop, Reload
from store.queue.drain import Drain
from store.upkeep.open_jobs import Upkeep
from store.write.writer import Writer

logger = logging.getLogger("rowgate")


class Control:
    def __init__(self, writer: Writer, upkeep: Upkeep, config_path: Path) -> None:
        self._writer, self._upkeep, self._config_path = writer, upkeep, config_path
        self._unanswered: list[tuple[Command, str]] = []

    def take(self, drain: Drain) -> None:
        # A reload must not bring a table back while its directory is being erased.
        while not self._upkeep.dropping() and (command := drain.take_command()):
            try:
                self._unanswered.append((command, self._run(command.action)))
            except OperatorError as error:
                logger.warning("command refused", extra={"reason": str(error)})
                drain.answer(command, Answer(False, str(error)))

    def answer(self, drain: Drain) -> None:
        """Call this after mirroring, so that front-ends know of a reload before its caller."""
        stored = self._writer.state.manifest.catalog_version == self._writer.catalog.version
        while self._unanswered and stored and not self._upkeep.dropping():
            command, message = self._unanswered[0]
            drain.answer(command, Answer(True, message))
            del self._unanswered[0]

    def _run(self, action: Reload | Drop) -> str:
        if isinstance(action, Drop):
            self._upkeep.erase(self._writer.drop(action.name))
            logger.info("dropped", extra={"dropped": action.name})
            return f"Deleted the data of {action.name}."
        self._writer.reload(load_config(self._config_path), yes=action.yes)
        logger.info("config reloaded")
        return "The writer has loaded the config again."
