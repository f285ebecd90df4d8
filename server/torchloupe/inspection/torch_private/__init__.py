"""The one place that knows torch's private functions and attributes.

A missing one never fails an import: it costs a row or a recording level, and says why.
`tests/inspection/torch_private` holds what is assumed of them.
"""

from .lookup import *
from .of_modules import *
from .of_nodes import *
from .of_tensors import *
from .of_threads import *
