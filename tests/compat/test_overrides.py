"""A private method that its library has renamed would be overridden to no effect."""

import inspect

import pytest
from nbclient import NotebookClient

from nbflow.compat import ipykernel
from nbflow.compat.nbclient import ReplyCheckingClient


@pytest.mark.parametrize("name", ["_check_raise_for_error", "_async_poll_kernel_alive"])
def test_nbclient_still_calls_the_methods_that_are_overridden(name):
    assert f"self.{name}(" in inspect.getsource(NotebookClient.async_execute_cell)
    ours, theirs = (inspect.signature(vars(owner)[name]) for owner in (ReplyCheckingClient, NotebookClient))
    assert list(ours.parameters) == list(theirs.parameters)


@pytest.mark.parametrize("subclass", [ipykernel._App, ipykernel._Kernel])
def test_ipykernel_still_has_the_methods_that_are_overridden(subclass):
    methods = {name for name, value in vars(subclass).items() if inspect.isfunction(value)}
    assert methods - set(dir(subclass.__base__)) <= {"exit_request"}


def test_ipykernel_still_has_the_private_settings_that_are_changed():
    assert {"_supports_kernel_subshells", "_execute_sleep"} <= set(dir(ipykernel.IPythonKernel))
