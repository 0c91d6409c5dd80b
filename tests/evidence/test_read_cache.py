"""Within one diagnosis an object is read once."""

import gc

from devdoctor.evidence.live import read_cache


def test_object_is_read_once_for_each_question_and_only_while_the_cache_is_open():
    asked, first, equal = [], [1], [1]

    @read_cache.remembered
    def read(obj, part="all"):
        asked.append(part)
        return len(asked)

    with read_cache.opened():
        assert not gc.isenabled()
        assert [read(first), read(first), read(equal), read(first, "a"), read(first, part="b")] == [1, 1, 2, 3, 4]
    assert gc.isenabled() and [read(first), read(first)] == [5, 6]
