"""Overrides two private methods of nbclient's `NotebookClient`.

Its public hook `on_cell_executed` can't turn a reply into an error, and nothing public stops its polling of the kernel.
"""

from typing import Any

from nbclient import NotebookClient
from nbformat import NotebookNode


class ReplyCheckingClient(NotebookClient):
    def check_reply(self, cell: NotebookNode, index: int, reply: dict[str, Any]) -> dict[str, Any]:
        """Returns the content of a cell's reply, as nbclient should see it when it decides whether to raise."""
        return reply

    async def _check_raise_for_error(self, cell: NotebookNode, cell_index: int, exec_reply: Any) -> None:
        content = self.check_reply(cell, cell_index, exec_reply["content"])
        await super()._check_raise_for_error(cell, cell_index, {"content": content})

    async def _async_poll_kernel_alive(self) -> None:
        """Does nothing: the engine learns of a kernel's death at once, and of its cause."""
