"""A private method that its library has renamed would be overridden to no effect."""

import inspect

import pytest
from nbclient import NotebookClient

from nbflow.compat import ipykernel
from nbflow.compat.nbclient import NonPollingClient
from nbflow.compat.versions import installed


def test_nbclient_still_calls_the_method_that_is_overridden():
    name = "_async_poll_kernel_alive"
    assert f"self.{name}(" in inspect.getsource(NotebookClient.async_execute_cell)
    ours, theirs = (inspect.signature(vars(owner)[name]) for owner in (NonPollingClient, NotebookClient))
    assert list(ours.parameters) == list(theirs.parameters)


@pytest.mark.parametrize("subclass", [ipykernel._App, ipykernel._Kernel])
def test_ipykernel_still_has_the_methods_that_are_overridden(subclass):
    methods = {name for name, value in vars(subclass).items() if inspect.isfunction(value)}
    assert methods - set(dir(subclass.__base__)) <= {"exit_request"}


def test_ipykernel_still_has_the_private_settings_that_are_changed():
    assert hasattr(ipykernel.IPythonKernel, "_execute_sleep")
    assert installed("ipykernel") < (7, 0) or hasattr(ipykernel.IPythonKernel, "_supports_kernel_subshells")
