"""Streams that put off all work until something waits for it, so that a missing wait gives a wrong result."""

from collections import deque


class Stream:
    def __init__(self, gpu, is_blocking):
        self.gpu = gpu
        self.is_blocking = is_blocking  # whether it takes turns with the default stream
        self._waiting, self._done = deque(), 0

    def mark(self):
        """A function that runs all the work given so far."""
        count = self._done + len(self._waiting)

        def catch_up():
            while self._done < count:
                self._done += 1
                self._waiting.popleft()()

        return catch_up

    def add(self, work):
        default = self.gpu.streams[0]
        if self is default:
            blocking = [stream for stream in self.gpu.streams[1:] if stream.is_blocking and stream._waiting]
            self._waiting.extend(stream.mark() for stream in blocking)
        elif self.is_blocking:
            self._waiting.append(default.mark())
        self._waiting.append(work)

    def finish(self):
        self.add(lambda: None)
        self.mark()()
