"""What both widgets share: a job in the background, with progress, cancel and a verdict."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from magicgui import widgets
from napari.qt.threading import create_worker
from superqt.utils import ensure_main_thread

import gpureg

Work = Callable[[Callable[[str, float], None]], Any]
"""Given a progress callback, does the job and returns its result."""


class _CancelledError(Exception):
    pass


class JobWidget(widgets.Container):  # type: ignore[misc]
    """Settings, then buttons to run, cancel and save, a bar, and the outcome in words."""

    def __init__(self, action: str, settings: Sequence[Any], destination: Any) -> None:
        self.run_button, self.cancel_button, self.save_button = (
            widgets.PushButton(text=text) for text in (action, "Cancel", "Save")
        )
        self.bar = widgets.ProgressBar(max=100, label="")
        self.outcome = widgets.Label(label="")
        self.destination = destination
        self.result: Any = None
        self._cancelled = threading.Event()
        label = self.outcome.native
        label.setWordWrap(True)
        label.setMinimumSize(240, 5 * label.fontMetrics().lineSpacing())
        label.setMaximumHeight(10 * label.fontMetrics().lineSpacing())
        label.setTextFormat(type(label.textFormat()).PlainText)  # a file's name must not become markup
        super().__init__(
            widgets=[
                *settings,
                self.run_button,
                self.cancel_button,
                self.bar,
                self.outcome,
                destination,
                self.save_button,
            ]
        )
        self.run_button.clicked.connect(self.run)
        self.save_button.clicked.connect(self.save)
        self.cancel_button.clicked.connect(lambda: self._cancelled.set())
        self._set_busy(False)

    def run(self) -> None:
        """Start the job."""
        raise NotImplementedError

    def save(self) -> None:
        """Write the result to the destination."""
        raise NotImplementedError

    def start(self, work: Work, then: Callable[[Any], str]) -> None:
        """Do `work` on another thread; `then` takes its result on this one, and says what to show."""

        def progress(step: str, done: float) -> None:
            if self._cancelled.is_set():
                raise _CancelledError
            ensure_main_thread(self._show_progress)(step, done)

        def finish(result: Any) -> None:
            self.outcome.value = then(result)
            self._set_busy(False)

        def fail(error: Exception) -> None:
            self._set_busy(False)
            self.outcome.value = "Cancelled." if isinstance(error, _CancelledError) else f"Error: {error}"
            if not isinstance(error, _CancelledError | gpureg.GpuregError):
                raise error

        self._cancelled.clear()
        self._set_busy(True)
        create_worker(work, progress, _connect={"returned": finish, "errored": fail})

    def keep(self, result: Any) -> str:
        """Hold a result for saving, and put its verdict in words."""
        self.result = result
        notes = "".join(f" Note: {note}." for note in result.notes)
        return f"{'Reliable' if result.reliable else 'Doubtful'}: {result.reason}.{notes}"

    def _show_progress(self, step: str, done: float) -> None:
        if self.cancel_button.enabled:
            self.bar.value, self.outcome.value = round(100 * done), f"{step}..."

    def _set_busy(self, busy: bool) -> None:
        self.run_button.enabled, self.cancel_button.enabled = not busy, busy
        self.save_button.enabled, self.bar.value = not busy and self.result is not None, 0
