"""Every primitive, by name. `_core/primitive.py` says what one is."""

from .distances import *  # noqa: F403
from .elimination import *  # noqa: F403
from .factory import *  # noqa: F403
from .index import *  # noqa: F403
from .linalg import *  # noqa: F403
from .matrix import *  # noqa: F403
from .memory import *  # noqa: F403
from .mixing import *  # noqa: F403
from .nn import *  # noqa: F403
from .pointwise import *  # noqa: F403
from .recurrence import *  # noqa: F403
from .reduce import *  # noqa: F403
from .special import *  # noqa: F403
from .transcendental import *  # noqa: F403
from .views import *  # noqa: F403
from .window import *  # noqa: F403
