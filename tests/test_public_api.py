"""What has been released keeps working: a line of `public_api.txt` may grow, but never go."""

import importlib
import inspect
import pkgutil

import jaxsparse
from tests import public_api


def test_names_signatures_and_flags_are_the_pinned_ones():
    assert public_api.listing() == public_api.PINNED.read_text().splitlines()


def test_everything_public_has_a_docstring():
    def documented(value):
        value = getattr(value, "__func__", value)
        described = inspect.isfunction(value) or inspect.isclass(value) or type(value) is property
        return not described or inspect.getdoc(value)

    members = (member for member in public_api.members() if not member[0].endswith("__"))
    assert [path for path, value in members if not documented(value)] == []


def test_every_package_says_what_it_exports():
    found = pkgutil.walk_packages(jaxsparse.__path__, "jaxsparse.")
    packages = [importlib.import_module(module.name) for module in found if module.ispkg]
    assert len(packages) > 10
    assert [package.__name__ for package in packages if "__all__" not in vars(package)] == []
