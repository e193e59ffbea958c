"""`dslash`, with any socket that is not on 127.0.0.1 stopped before it is used."""

import os
import socket
import sys


def _audit(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        endpoint, address = arguments[:2]
        if endpoint.family != socket.AF_UNIX and address[0] != "127.0.0.1":
            print(f"{event} to {address}", file=sys.__stderr__, flush=True)
            os._exit(99)


if __name__ == "__main__":
    sys.addaudithook(_audit)
    from pydslash.cli.main import main

    main()
