"""Writes a task's output notebook and log while it runs: masked, on a timer, and never half a notebook."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from nbflow.model.cell_outputs import PREFIX, from_scrap, to_scrap
from nbflow.model.masking import Secrets
from nbflow.model.values import tag
from nbflow.project import files

INTERVAL = 0.5


class OutputWriter:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self._path = path
        self._secrets = secrets
        self._unlogged: list[str] = []
        self._saved = 0

    def log(self, text: str) -> None:
        self._unlogged.append(text)

    @contextmanager
    def autosaving(self, document: Callable[[], dict[str, Any]]) -> Iterator[None]:
        """Save now and then during the block, and at its end."""
        timer = asyncio.ensure_future(self._save_periodically(document))
        try:
            yield
        finally:
            timer.cancel()
            self._write_log(final=True)
            self._save(document(), final=True)

    async def _save_periodically(self, document: Callable[[], dict[str, Any]]) -> None:
        due = 0.0
        while True:
            await asyncio.sleep(INTERVAL)
            with suppress(OSError):  # the last save reports a full disk
                self._write_log(final=False)
                if (start := time.monotonic()) >= due:
                    self._save(document(), final=False)
                    due = start + 20 * (time.monotonic() - start)  # a large notebook is saved less often

    def _write_log(self, final: bool) -> None:
        if text := self._secrets.text("".join(self._unlogged)):
            end = len(text) - (0 if final else self._secrets.unfinished(text))
            with self._path.with_suffix(".log").open("a", encoding="utf-8", errors="replace") as log:
                log.write(text[:end])
            self._unlogged = [text[end:]]

    def _save(self, document: dict[str, Any], final: bool) -> None:
        cells = [self._cell(cell, final) for cell in document["cells"]]
        content = msgspec.json.encode({**document, "metadata": self._metadata(document["metadata"]), "cells": cells})
        if hash(content) != self._saved:
            files.replace(self._path, msgspec.json.format(content, indent=1))
            self._saved = hash(content)

    def _metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        papermill = metadata["papermill"]
        masked = {"papermill": {**papermill, "parameters": self._secrets.value(papermill["parameters"])}}
        if "widgets" in metadata:
            masked["widgets"] = {
                kind: {**saved, "state": {id: self._widget(widget) for id, widget in saved["state"].items()}}
                for kind, saved in metadata["widgets"].items()
            }
        return {**metadata, **masked}

    def _widget(self, widget: dict[str, Any]) -> dict[str, Any]:
        masked = {**widget, "state": self._secrets.value(widget["state"])}
        if "buffers" in widget:  # base64, so one that holds a secret is left out whole
            masked["buffers"] = [
                buffer for buffer in widget["buffers"] if tag(self._secrets.value({"$bytes": buffer["data"]}))
            ]
        return masked

    def _cell(self, cell: dict[str, Any], final: bool) -> dict[str, Any]:
        cell = {**cell, "source": self._secrets.text(cell["source"])}
        if "outputs" in cell:
            cell["outputs"] = [self._output(output, final) for output in cell["outputs"]]
        return cell

    def _output(self, output: dict[str, Any], final: bool) -> dict[str, Any]:
        data, metadata = output.get("data", {}), output.get("metadata", {})
        if any(kind.startswith(PREFIX) for kind in data) and (scrap := from_scrap(data, metadata)):
            name, value = scrap
            kept = self._secrets.value(value)
            if "nbflow" in metadata:  # what scrapbook itself glued stays where its readers expect it
                kept = files.spill(kept, self._path.parent)
            if kept == value:
                return output
            data, metadata = to_scrap(name, kept)
            return output | {"data": data, "metadata": metadata}
        masked: dict[str, Any] = {
            part: self._secrets.value(output[part])
            for part in ("text", "evalue", "traceback", "metadata")
            if part in output
        }
        if "text" in masked and not final:  # the rest of a secret may be yet to be printed
            masked["text"] = masked["text"][: len(masked["text"]) - self._secrets.unfinished(masked["text"])]
        if data:
            masked["data"] = {
                kind: content if kind in ("image/png", "image/jpeg") else self._secrets.value(content)
                for kind, content in data.items()
            }
        return {**output, **masked}
