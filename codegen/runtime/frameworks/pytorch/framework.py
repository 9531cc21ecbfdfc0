"""PyTorch, which the caller has loaded. Type checkers and bundlers would follow an import statement."""

from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
PLAIN = torch.Tensor, torch.nn.Parameter
forward_ad: Any = import_module("torch.autograd.forward_ad")
profiler: Any = import_module("torch.autograd.profiler")
DeviceContext = import_module("torch.utils._device").DeviceContext
single_level_functions = import_module("torch._functorch.utils").enable_single_level_autograd_function
