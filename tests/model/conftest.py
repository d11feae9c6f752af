import pytest

import tensor_workbench as wb
from support import require


@pytest.fixture(params=["workbench", "pytorch"])
def t(request):
    """Each library in turn, seeded."""
    library = wb if request.param == "workbench" else require("torch")
    library.manual_seed(0)
    return library
