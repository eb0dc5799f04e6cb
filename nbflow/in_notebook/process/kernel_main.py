"""The entry points of a notebook's forked kernel."""

from contextlib import suppress

from nbflow.compat import ipykernel
from nbflow.in_notebook.process import task_hooks


def prepare() -> None:
    """Runs once, in the fork server."""
    ipykernel.build_shell()
    import nbflow.in_notebook.runtime  # noqa: F401  (or each kernel's `task_hooks.install` would import it)


def main(address: str) -> None:
    """Runs in each forked child: serves requests until the driver asks it to exit."""

    def clear_variables() -> None:
        for namespace in (app.shell.user_ns, app.shell.user_ns_hidden, app.shell.user_ns.get("_oh", {})):
            with suppress(Exception):
                namespace.clear()

    app = ipykernel.connect_kernel(address, on_exit_request=lambda: task_hooks.exit_quickly(clear_variables))
    task_hooks.install(app.shell)
    app.start()
