import pytest

import tensor_workbench as wb
from support import require


@pytest.fixture(params=["workbench", "torch"])
def lib(request):
    """Either library, seeded."""
    library = wb if request.param == "workbench" else require("torch")
    library.manual_seed(0)
    return library
