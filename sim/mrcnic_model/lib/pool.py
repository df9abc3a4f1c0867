"""What the model knows of a pool: how many blocks each holder has, but not which."""


class Pool:
    """`blocks` blocks, lent to QPs. `held` lists only those that have some."""

    def __init__(self, blocks: int) -> None:
        self.blocks = self.free = blocks
        self.held: dict[int, int] = {}
        self.refusals = 0
        """How often its owner left a QP without the blocks that it wanted."""

    def take(self, holder: int, count: int = 1) -> None:
        self.hold(holder, self.held.get(holder, 0) + count)

    def give(self, holder: int, count: int = 1) -> None:
        self.hold(holder, self.held.get(holder, 0) - count)

    def hold(self, holder: int, count: int) -> None:
        """Take or give as many as leave `holder` with `count`. It is a fault to go beyond either end."""
        before = self.held.get(holder, 0)
        if not 0 <= count <= before + self.free:
            raise ValueError(f"{holder} has {before} blocks and {self.free} are free: it cannot hold {count}")
        self.free -= count - before
        if count:
            self.held[holder] = count
        elif before:
            del self.held[holder]
