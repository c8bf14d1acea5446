"""The thread that steps the server's engine, and the bound on its queue."""

from collections.abc import Sequence
from threading import Thread
from typing import Self

from vyrec.driver.loading.disk_cache import open_disk_cache
from vyrec.driver.loading.model import Model
from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.engine.requests import EngineRequest
from vyrec.errors import Error
from vyrec.server.log import log
from vyrec.server.metrics import Metrics
from vyrec.server.settings import Settings


class QueueFull(Error):
    """Every slot and every place in the queue is taken."""


class EngineThread:
    """It owns the model. Any thread may call its methods."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._places = model, settings.parallel + settings.queue
        self.metrics = Metrics()
        config = SchedulerConfig(settings.parallel, settings.prompt_piece, settings.kept_tokens)
        self._disk = open_disk_cache(model, settings.cache_dir, settings.cache_size) if settings.cache_dir else None
        self._engine = engine = Engine(model, config, self.metrics, disk=self._disk)
        self._is_closing = False
        self._death: Error | None = None
        self.metrics.running.set_function(lambda: len(engine.running))
        self.metrics.waiting.set_function(lambda: len(engine.waiting))
        self.metrics.kept_tokens.set_function(lambda: engine.prefix_cache.tokens)
        self._thread = Thread(target=self._live, name="vyrec-engine", daemon=True)
        self._thread.start()

    @property
    def failure(self) -> Error | None:
        """Why no request can be served any more."""
        return self._death or self._model.failure

    def check_room(self, requests: int = 1) -> None:
        """An idle engine takes any request, so that none is refused for ever."""
        taken = len(self._engine.running) + len(self._engine.waiting)
        if taken and taken + requests > self._places:
            raise QueueFull(f"The queue is full: {taken} completions are running or waiting. Try again in a moment.")

    def submit(self, requests: Sequence[EngineRequest]) -> None:
        """Takes all of `requests` or none."""
        with self._engine.changed:
            if self._death:
                raise Error(str(self._death))
            self.check_room(len(requests))
            self._engine.submit(requests)

    def cancel(self, request: EngineRequest) -> None:
        self._engine.cancel(request)

    def close(self) -> None:
        with self._engine.changed:
            self._is_closing = True
            self._engine.changed.notify()
        self._thread.join()
        if self._disk:
            self._disk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _live(self) -> None:
        engine = self._engine
        try:
            self._serve()
        except BaseException as error:  # Without this thread, every client would wait for ever.
            with engine.changed:
                self._death = Error("The server's engine has stopped. Restart the server; its log has the cause.")
                requests = [*engine.running, *engine.waiting]
                engine.running.clear()
                engine.waiting.clear()
            for request in requests:
                request.deliver(self._death)
            log.error("The engine has stopped.", exc_info=error)

    def _serve(self) -> None:
        engine = self._engine
        while not self._is_closing:
            try:
                with engine.changed:
                    engine.changed.wait_for(lambda: engine.running or engine.waiting or self._is_closing)
                if not self._is_closing and engine.admit():
                    with self.metrics.step.time():
                        engine.step()
            except Exception as error:  # Its clients must hear of it, and later ones must still be served.
                engine.fail_running(error)
