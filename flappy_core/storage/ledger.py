"""What a run must not forget when it goes back to a checkpoint: its latest settings, its best policy and its result."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from flappy_core.codec import pack, unpack
from flappy_core.errors import InputError
from flappy_core.policy.policy import POLICY_FORMAT, Policy, in_current_format
from flappy_core.storage.files import Format, NewerFormatError
from flappy_core.storage.run_folder import RunFolder

LEDGER_FORMAT = Format("ledger", 2)
_STORED = ("run_id", "settings", "best", "result", "mirror_claims")


@dataclass
class Ledger:
    folder: RunFolder
    run_id: str
    settings: dict[str, Any]
    best: dict[str, Any] | None = None
    """The best policy so far, with how it did. It is a second copy, so that one damaged file does not lose it."""
    result: dict[str, Any] | None = None
    """The summary with which the run last finished."""
    mirror_claims: list[str] = field(default_factory=list)
    rivals: list[bytes] = field(default_factory=list)
    """Other policies that are stored for this run. Nothing is written over them until they have been ranked."""

    def __post_init__(self) -> None:
        self.best = self.best and self.best | {"policy": in_current_format(self.best["policy"])}

    @classmethod
    def read(cls, folder: RunFolder) -> Self | None:
        """None if there is no whole one."""
        try:
            stored = unpack(LEDGER_FORMAT.read(folder.ledger))
            return cls(folder, *(stored[name] for name in _STORED))
        except NewerFormatError:
            raise
        except (InputError, KeyError, TypeError):
            return None

    def write(self) -> None:
        LEDGER_FORMAT.write(self.folder.ledger, pack({name: getattr(self, name) for name in _STORED}))

    def keep(self, best: dict[str, Any]) -> None:
        self.best = best
        if not self.rivals:
            self.write()
            POLICY_FORMAT.write(self.folder.policy, best["policy"])

    def consider(self, file: bytes, where: object) -> bool:
        """Make a policy file a rival, unless it holds the best policy. Says whether the file is whole."""
        try:
            policy = in_current_format(POLICY_FORMAT.decode(file, str(where)))
        except NewerFormatError:
            raise
        except InputError:
            return False
        if policy not in (*self.rivals, self.best and self.best["policy"]):
            if any(self.settings.get(name, value) != value for name, value in Policy.unpack(policy).game.items()):
                raise InputError(f"{where} is a policy for another game than this run's. Move it away.")
            self.rivals.append(policy)
        return True

    def recover_policy_file(self) -> None:
        with suppress(FileNotFoundError):
            if self.consider(self.folder.policy.read_bytes(), self.folder.policy):
                return
        if self.best:
            POLICY_FORMAT.write(self.folder.policy, self.best["policy"])
