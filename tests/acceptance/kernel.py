"""A stock kernel, driven as JupyterLab drives it."""

import os
from queue import Empty

from jupyter_client.manager import start_new_kernel

from tests.workspace import wait_until


class Kernel:
    def __init__(self, folder, notebook=None):
        session = {"JPY_SESSION_NAME": str(folder / notebook)} if notebook else {}
        self.manager, self.client = start_new_kernel(cwd=str(folder), env=os.environ | session)

    def __call__(self, source, status="ok", id=None):
        """Runs a cell, and returns all that it has shown."""
        self.start(source, id)
        return self.finish(status)

    def start(self, source, id=None):
        content = {"code": source, "silent": False, "store_history": True, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": id} if id else {})
        self.client.shell_channel.send(request)
        self._request, self._shown, self._idle = request["header"]["msg_id"], [], False

    def shown(self):
        try:
            while True:
                message = self.client.get_iopub_msg(timeout=0)
                if message["parent_header"].get("msg_id") == self._request and message["msg_type"] != "execute_input":
                    self._idle |= message["content"].get("execution_state") == "idle"
                    self._shown.append(message["content"])
        except Empty:
            return str(self._shown)

    def wait_for(self, text):
        wait_until(lambda: text in self.shown())

    def finish(self, status="ok"):
        wait_until(lambda: self.shown() and self._idle, 100)
        while (reply := self.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != self._request:
            pass
        assert reply["content"]["status"] == status, reply["content"]
        return self.shown()

    def stop(self):
        self.manager.interrupt_kernel()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
