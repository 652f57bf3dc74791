"""A client that speaks the protocol by hand, so that it can break the rules."""

import mmap
import os
import socket
import struct

import numpy as np

VERSION = 12
# Word offsets in the mailbox, which has sixteen counters and then the request ring.
DELIVERED, PUBLISHED, CONSUMED, WAKE_AT, ENTRIES, CAPACITY = 3, 16, 24, 32, 40, 1024


class RawClient:
    doorbell = None

    def __init__(self, path, version=VERSION):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(path)
        self.socket.sendall(struct.pack("=8sIQ", b"tilecach", version, 7))
        greeting, descriptors, _, _ = socket.recv_fds(self.socket, 20, 4)
        _, self.version, self.verdict = struct.unpack("=8sIQ", greeting)
        if descriptors:
            self.words = np.frombuffer(mmap.mmap(descriptors[1], 0), np.uint64)
            self.doorbell = os.dup(descriptors[2])
        for descriptor in descriptors:
            socket.close(descriptor)

    def __del__(self):
        if self.doorbell is not None:
            os.close(self.doorbell)

    def send(self, data):
        """Send bytes. Returns False once the daemon has closed the connection."""
        try:
            self.socket.sendall(data)
        except (BrokenPipeError, ConnectionResetError):
            return False
        return True

    def wake(self):
        os.eventfd_write(self.doorbell, 1)

    def flood(self, image, purpose, ticket=0):
        """Fills the ring with requests for whole tiles of a 240 px grid."""
        entries = self.words[ENTRIES : ENTRIES + 6 * CAPACITY].reshape(-1, 6)
        entries[:] = [image, 0, 0, 1 << 32, 240 << 48 | 240 << 32, purpose << 34 | ticket]
        entries[:, 2] = [n % 8 << 32 | n // 8 % 6 for n in range(CAPACITY)]
        self.words[PUBLISHED] = self.words[CONSUMED] + np.uint64(CAPACITY)
        self.wake()
