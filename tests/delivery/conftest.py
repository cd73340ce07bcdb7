import contextlib
import re

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from tests.conftest import require_program
from tests.delivery.site import Site


@pytest.fixture(scope="package")
def site():
    require_program("spamc"), require_program("sievec")
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        shared = stack.enter_context(FilterEngine(site.shared_model, config=Config()))
        before = shared.info()._replace(changed_at=0)
        yield site
        assert shared.info()._replace(changed_at=0) == before
        assert site.dovecot.read_errors() == []


@pytest.fixture
def user(request):
    return re.sub(r"\W", "", request.node.name.lower())[-40:] + "@example.org"
