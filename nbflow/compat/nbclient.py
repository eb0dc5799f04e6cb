"""Overrides a private method of nbclient's `NotebookClient`, since nothing public stops its polling of the kernel.

Under a version that lacks the method, nbclient polls `KernelClient.is_alive`, and notebooks run the same.
"""

from nbclient import NotebookClient


class NonPollingClient(NotebookClient):
    async def _async_poll_kernel_alive(self) -> None:
        """Does nothing: the engine learns of a kernel's death at once, and of its cause."""
