"""Load a judge once: when it is first needed, or ahead of that on another thread."""

from concurrent.futures import Future, wait
from threading import Thread

from relgauge.judges.protocol import Judge, JudgeSpec


class JudgeLoader:
    def __init__(self, spec: JudgeSpec) -> None:
        self._spec = spec
        self._judge: Future[Judge] = Future()
        self._started = False

    def preload(self, *, image_model: bool = False) -> None:
        if not self._started:
            self._started = True
            Thread(target=self._load, args=[image_model], daemon=True).start()  # Ctrl-C does not wait for a daemon

    def get(self) -> Judge:
        if not self._started:
            self._started = True
            self._load()
        self.finish()
        return self._judge.result()

    def finish(self) -> None:
        """Wait for a load that has begun. If Python exits while a thread is inside torch, the process can abort."""
        while self._started and wait([self._judge], timeout=0.2).not_done:
            pass  # under Polars' signal handler, Ctrl-C cannot end a wait with no limit

    def _load(self, image_model: bool = False) -> None:
        try:
            judge = self._spec.load()
            if image_model and hasattr(judge, "load_image_model"):
                judge.load_image_model()
            self._judge.set_result(judge)
        except BaseException as error:
            self._judge.set_exception(error)
