"""Learns how fast and how clean a link is, and from that how long to wait and how much to put in a frame."""

from .frames import MAX_DATA, Command

_MIN_DATA, _FIRST_DATA = 32, 1024
_MARGIN = 3

# A request that is repeated too soon meets a busy firmware. So wait long, unless losses are to be expected.
_CLEAN_WAIT_S, _NOISY_WAIT_S = 1.0, 0.05
_NOISY_FOR_EXCHANGES = 200
_LONGEST_PAUSE_S = 0.1


class Pacing:
    """An exchange's `cost` is its bytes in both directions, plus the firmware's work in like units."""

    def __init__(self) -> None:
        self.data_limit = _FIRST_DATA
        self.pause_s = _LONGEST_PAUSE_S
        """After this long without a byte, the firmware has stopped sending."""

        # By command and order of size: a link can be slower one way, and latency weighs on small frames.
        self._seconds_per_cost: dict[tuple[Command, int], float] = {}
        self._latest_seconds_per_cost = 0.0
        self._noisy_for = 0

    def expected_s(self, command: Command, cost: int) -> float:
        return cost * self._seconds_per_cost.get((command, cost.bit_length()), self._latest_seconds_per_cost)

    def wait_s(self, command: Command, cost: int) -> float:
        """How long a silence means that the request or its reply was lost."""
        in_a_hurry = self._noisy_for and (command, cost.bit_length()) in self._seconds_per_cost
        return (_NOISY_WAIT_S if in_a_hurry else _CLEAN_WAIT_S) + _MARGIN * self.expected_s(command, cost)

    def answered(self, command: Command, cost: int, seconds: float, repeated: bool) -> None:
        kind, rate = (command, cost.bit_length()), seconds / cost
        # Believes a slow exchange at once, and fast ones by degrees.
        self._seconds_per_cost[kind] = max(rate, (self._seconds_per_cost.get(kind, rate) + rate) / 2)
        if command in (Command.HELLO, Command.WRITE, Command.READ):
            self._latest_seconds_per_cost = rate
        if not repeated:  # Else the reply may be to an earlier copy, and seem faster than the link is.
            self.pause_s = min(self.pause_s, seconds)
        self._noisy_for = max(0, self._noisy_for - 1)
        if command in (Command.WRITE, Command.READ) and cost >= self.data_limit:
            self.data_limit = min(MAX_DATA, self.data_limit + self.data_limit // 8)

    def damaged(self, data_size: int) -> None:
        """Halving here and growing by an eighth settle where about one full frame in seven is lost."""
        self._noisy_for = _NOISY_FOR_EXCHANGES
        if data_size > self.data_limit // 2:
            self.data_limit = max(_MIN_DATA, self.data_limit // 2)
