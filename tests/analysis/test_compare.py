import pytest
from helpers import DESTROY, FORGET, LOST, MAIN, REACHABLE, loss, rows, sanitizer, valgrind

import leakkit


def compare(before, after):
    return leakkit.compare(leakkit.loads(before), leakkit.loads(after))


def at(line, size, blocks=1, function="work", file="a.c"):
    return loss(size, blocks, LOST, f"{function} ({file}:{line})", MAIN)


def test_each_change():
    before = valgrind(*(at(1, 100, 1, name, f"{name}.c") for name in ("grows", "stays", "shrinks", "goes")))
    after = valgrind(
        *(
            at(9, size, 1, name, f"{name}.c")
            for name, size in {"grows": 1000, "stays": 100, "shrinks": 50, "comes": 7}.items()
        )
    )
    assert rows(compare(before, after), "site_function", "change", "bytes_before", "bytes_after") == [
        ("comes", "new", 0, 7),
        ("grows", "grown", 100, 1000),
        ("stays", "unchanged", 100, 100),
        ("shrinks", "shrunk", 100, 50),
        ("goes", "fixed", 100, 0),
    ]


def test_several_causes_in_one_function_keep_their_order_when_lines_move():
    before = valgrind(at(10, 8), at(12, 400), at(14, 90_000))
    assert set(compare(before, valgrind(at(12, 8), at(14, 400), at(16, 90_000)))["change"]) == {"unchanged"}
    table = compare(before, valgrind(at(12, 8), at(14, 900_000, 10)))
    assert rows(table, "change", "bytes_before") == [("grown", 90_000), ("unchanged", 8), ("fixed", 400)]


@pytest.mark.parametrize("moved", [at(10, 8, function="renamed"), at(50, 8, file="b.c")])
def test_a_function_that_was_renamed_or_moved_is_the_same_cause(moved):
    assert compare(valgrind(at(10, 8)), valgrind(moved))["change"].tolist() == ["unchanged"]


@pytest.mark.parametrize("after", [valgrind()[:70], valgrind(hidden=900), sanitizer()])
def test_nothing_is_fixed_by_a_log_that_could_not_show_it(after):
    table = compare(valgrind(loss(900, 90, REACHABLE, MAIN)), after)
    assert rows(table, "change", "bytes_after") == [(None, None)] and table["note"].notna().all()


def test_real_recordings(forget):
    assert rows(leakkit.compare(forget, leakkit.load(DESTROY)).query("change != 'unchanged'"), "api", "change") == [
        ("cufftPlan1d", "fixed")
    ]
    assert set(leakkit.compare(leakkit.load(FORGET / "*.n[28].*"), forget)["change"]) == {"unchanged"}


def test_the_same_bytes_are_new_once_they_are_lost_and_fixed_once_they_are_not():
    held, lost = (valgrind(loss(100, 1, kind, MAIN)) for kind in (REACHABLE, LOST))
    assert compare(held, lost)["change"].tolist() == ["new"]
    assert compare(lost, held)["change"].tolist() == ["fixed"]


def test_a_match_across_lines_is_shown():
    assert rows(compare(valgrind(at(7, 100, 5)), valgrind(at(8, 40, 2))), "change", "note") == [
        ("shrunk", "Taken to be the cause that was at a.c:7.")
    ]
