"""What an execution may use besides its shadow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Access:
    sockets: bool = False
    # Whether it may fetch data and models.
    downloads: bool = False
    writable: tuple[str, ...] = ()
    publishes: bool = False
    # Its sockets reach only its own processes. This needs an overlay.
    own_network: bool = False
    # The variables of our environment that it does not get.
    withheld: tuple[str, ...] = ()
