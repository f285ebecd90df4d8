"""Recording runs in the test's own process, and comparing them."""

import itertools

import torchloupe
from harness.rows import of_kind, text
from torchloupe.comparison.runs import two_files
from torchloupe.monitor.run_saving import RunSaver
from torchloupe.recording.record import RECORD

_numbers = itertools.count()


def recorded(directory, program, *arguments, **options):
    path = str(directory / f"{next(_numbers)}.loupe")
    saver = RunSaver(path, lambda report: None, spares_earlier=False)
    RECORD.step_followers = [saver.follow]
    try:
        torchloupe.record("values")
        program(*arguments, **options)
        saver.close()
    finally:
        RECORD.step_followers = []
        torchloupe.record("off")
    return path


class Diff:
    def __init__(self, first, second):
        self.agree, self.rows = two_files.compare((first, second), lambda step: None)
        self.verdict, self.text = self.rows[0]["data"]["verdict"], text(self.rows)
        found = [row["data"] for row in of_kind(self.rows, "difference")]
        self.first = next(iter(found), None)
        self.cause = next((each for each in found if each["role"] == "cause"), None)

    def __repr__(self):
        return self.text[:1500]
