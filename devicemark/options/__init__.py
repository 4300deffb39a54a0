"""Every option, declared once for the command line and the Python API, in groups. Each part takes only its own."""

from devicemark.options.base import DEFAULT_OUT, Option, Options, flag
from devicemark.options.battery import BatteryOptions, LikelihoodOptions
from devicemark.options.chat import BudgetOptions, ChatOptions, SystemOptions
from devicemark.options.model import FolderOptions, ModelOptions
from devicemark.options.replies import RepliesOptions
from devicemark.options.run import RunOptions, command_line, public_row_name
from devicemark.options.runtime import RuntimeOptions, ServerOptions

__all__ = [
    "DEFAULT_OUT",
    "BatteryOptions",
    "BudgetOptions",
    "ChatOptions",
    "FolderOptions",
    "LikelihoodOptions",
    "ModelOptions",
    "Option",
    "Options",
    "RepliesOptions",
    "RunOptions",
    "RuntimeOptions",
    "ServerOptions",
    "SystemOptions",
    "command_line",
    "flag",
    "public_row_name",
]
