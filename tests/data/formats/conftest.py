import pytest

from jaxsparse.data.formats import read
from jaxsparse.errors import SparseError


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def refused(write):
    """Checks that a file is refused with a message that names it and matches `cause`."""

    def refused(name, content, cause, reader=read):
        path = write(name, content)
        with pytest.raises(SparseError) as caught:
            reader(path)
        named, _, message = str(caught.value).partition(": ")
        assert named == str(path)
        caught.match(f": .*({cause})")
        assert str(path) not in message

    return refused
