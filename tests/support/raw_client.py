"""A client that speaks the protocol by hand, so that it can break the rules."""

import mmap
import socket
import struct

import numpy as np

VERSION = 8
# Word offsets in the mailbox, which has eight counters and then the request ring.
PUBLISHED, CONSUMED, ENTRIES, CAPACITY = 8, 16, 32, 1024


class RawClient:
    def __init__(self, path, version=VERSION):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(path)
        self.socket.sendall(struct.pack("=8sIQ", b"tilecach", version, 7))
        greeting, descriptors, _, _ = socket.recv_fds(self.socket, 20, 3)
        _, self.version, self.verdict = struct.unpack("=8sIQ", greeting)
        if descriptors:
            self.words = np.frombuffer(mmap.mmap(descriptors[1], 0), np.uint64)
        for descriptor in descriptors:
            socket.close(descriptor)

    def send(self, data):
        """Send bytes. Returns False once the daemon has closed the connection."""
        try:
            self.socket.sendall(data)
        except (BrokenPipeError, ConnectionResetError):
            return False
        return True

    def wake(self):
        return self.send(b"\0")

    def flood(self, image, purpose):
        """Fills the ring with requests for whole tiles of a 240 px grid."""
        entries = self.words[ENTRIES : ENTRIES + 6 * CAPACITY].reshape(-1, 6)
        entries[:] = [image, 0, 0, 0, 240 << 48 | 240 << 32, purpose << 34]
        entries[:, 2] = [n % 8 << 32 | n // 8 % 6 for n in range(CAPACITY)]
        self.words[PUBLISHED] = self.words[CONSUMED] + np.uint64(CAPACITY)
        return self.wake()
