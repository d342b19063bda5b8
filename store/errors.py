"""What can go wrong below HTTP, sorted by the operator's next move."""


class OperatorError(Exception):
    """Retrying will not help. The message says what a person has to change."""


class ConfigError(OperatorError):
    """The config file is wrong, or does not fit the stored data."""


class Damaged(OperatorError):
    """A stored file is missing, or is not what was written."""

    def __init__(self, path: str, problem: str, remedy: str = "restore it from a backup") -> None:
        super().__init__(path, problem, remedy)
        self.path, self.problem, self.remedy = path, problem, remedy

    def __str__(self) -> str:
        return f"{self.path} {self.problem}; {self.remedy}"
