import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from stackshake.pipeline.load_order import Load, LoadOrder, Start, Unload, Wait


class Disk:
    """A disk with room for so many sides."""

    def __init__(self, room):
        self.room, self.held, self.running, self.ran, self.builds = room, set(), [], [], 0

    def follow(self, order):
        for step in order.steps():
            match step:
                case Load(last_try=last_try) if len(self.held) == self.room:
                    assert not last_try
                    order.refuse()
                case Load(side):
                    self.held.add(side)
                    self.builds += 1
                case Unload(side):
                    assert not any(side in cell for cell in self.running)
                    self.held.remove(side)
                case Start(sides):
                    assert self.held >= set(sides)
                    assert len(sides) == 1 or all((side,) in self.ran + self.running for side in sides)
                    self.running.append(sides)
                case Wait():
                    self.ran += self.running
                    self.running = []


def everything(count):
    return [(side,) for side in range(count)] + list(itertools.product(range(count), repeat=2))


@settings(derandomize=True, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7))), st.integers(2, 9), st.integers(0, 9))
def test_every_cell_runs_once_with_its_sides_loaded(pairs, room, memory):
    cells = [(side,) for side in range(8)] + sorted(pairs)
    disk = Disk(room)
    disk.follow(LoadOrder(cells, memory))
    assert sorted(disk.ran) == sorted(cells)


def test_what_fits_is_built_once():
    disk = Disk(10)
    disk.follow(LoadOrder(everything(10), 10))
    assert disk.builds == 10


def test_a_matrix_twice_the_disk_is_built_under_twice():
    disk = Disk(5)
    disk.follow(LoadOrder(everything(10), 10))
    # Four stay while six pass; then four of those six stay; then the last two.
    assert disk.builds <= 17


def test_pairs_of_a_stack_with_itself_start_last():
    disk = Disk(3)
    disk.follow(LoadOrder(everything(3), 3))
    assert disk.ran[-3:] == [(0, 0), (1, 1), (2, 2)]
