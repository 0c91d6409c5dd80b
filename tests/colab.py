"""A stand-in for the kernel half of Colab, with the differences from plain ipykernel that matter here.

It holds the exception slot, wraps an ImportError, and hands `_showtraceback` an object in place of a list.
`Kernel` sends the cell id in Colab's own metadata key. Calls that devdoctor must never make are noted in `forbidden`.
"""

import sys
import types
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell

ADVICE = "NOTE: install the missing package with !pip."
forbidden = []


class Wrapped(Exception):
    def __init__(self, error, lines):
        super().__init__(str(error))
        self._lines = lines

    def _render_traceback_(self):
        return types.SimpleNamespace(stb=self._lines)


class Shell(ZMQInteractiveShell):
    def __init__(self, **options):
        super().__init__(**options)
        self.set_custom_exc((ImportError,), advise)

    def _showtraceback(self, kind, error, lines):
        super()._showtraceback(kind, error, getattr(lines, "stb", lines))


class ColabKernel(IPythonKernel):
    shell_class = Shell


def advise(shell, kind, error, traceback, tb_offset=None):
    lines = shell.InteractiveTB.structured_traceback(kind, error, traceback, tb_offset=tb_offset)
    shell.showtraceback((kind, Wrapped(error, [*lines, ADVICE]), traceback))


def install():
    """Returns the options for the kernel's application."""
    calls = {"output": ("enable_custom_widget_manager", "eval_js"), "_message": ("blocking_request",)}
    sys.modules["google.colab"] = package = module_from_spec(ModuleSpec("google.colab", None, is_package=True))
    for name, functions in calls.items():
        module = sys.modules[f"google.colab.{name}"] = module_from_spec(ModuleSpec(f"google.colab.{name}", None))
        vars(module).update({stub: lambda *_, stub=stub, **__: forbidden.append(stub) for stub in functions})
        setattr(package, name, module)
    return {"kernel_class": ColabKernel}
