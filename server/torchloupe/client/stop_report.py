"""Asking a stopped process what the job wants to know, as a `stop` of the command line's JSON."""

from typing import Any

from ..protocol import SidecarError
from .connection import Channel
from .dap import Body, DapClient, DebuggerError
from .job import Job

REQUEST_ERRORS = (SidecarError, DebuggerError)


class StopReporter:
    def __init__(self, dap: DapClient, job: Job) -> None:
        self.count = 0
        self.unavailable: SidecarError | None = None
        self.pid: int | None = None
        self.rank: int | None = None
        self._dap, self._job = dap, job
        self._channel: Channel | None = None

    def report(self, event: Body) -> None:
        job = self._job
        self.count += 1
        frames = self._dap.request("stackTrace", threadId=event["threadId"])["stackFrames"]
        frame: Body = frames[0] if frames else {"id": 0, "line": 0, "name": "?"}
        status = self.status()
        self.rank = status.get("rank")
        explanation = self._explanation(frame["id"]) if exception_of(event) else []
        queries = job.queries or [("panel", None)]
        answers = [self._answer(frame["id"], *query, job.depth) for query in queries]
        if job.unfolds_findings and not job.queries:
            for section in answers[0]["rows"]:
                if any(row["kind"] == "finding" for row in section["children"]):
                    section["children"] = self._answer(frame["id"], "findings")["rows"]
        job.report(
            {
                "version": 1,
                "file": frame.get("source", {}).get("path"),
                "line": frame["line"],
                "function": frame["name"].removesuffix(" (Current frame)"),
                "pid": status.get("pid", self.pid),
                "rank": self.rank,
                "reason": reason_of(event) or None,
                "answers": answers,
                "explanation": explanation,
            },
            not job.attaches or (self._channel is not None and self._channel.is_local),
        )
        if self.count == 1:
            self._warn_of_unmatched(frame["id"])

    def status(self) -> Body:
        try:
            return dict(self.ask("status"))
        except REQUEST_ERRORS:
            return {}

    def ask(self, method: str, **params: Any) -> Any:
        if self.unavailable is not None:
            raise self.unavailable
        self._channel = self._channel or Channel(self._dap)
        return self._channel.ask(method, **params)

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _warn_of_unmatched(self, frame: int) -> None:
        wanted = [each for each in self._job.model_breaks if each["on"] == "module"]
        try:
            counts = self.ask("matches", frame=frame, breaks=wanted) if wanted else []
        except REQUEST_ERRORS:
            return
        for each, count in zip(wanted, counts, strict=True):
            if not count:
                self._job.warn(f"--break-module {each['pattern']} matches no module so far")

    def _explanation(self, frame: int) -> list[Body]:
        return [row for row in self._answer(frame, "explain")["rows"] if row["kind"] == "finding"]

    def _answer(
        self, frame: int, query: str, target: str | None = None, depth: int | None = None
    ) -> Body:
        asked = {"frame": frame, "query": query, "target": target, "depth": depth}
        try:
            with self._job.progress(f"working on {query} {target or ''}".strip()):
                if query == "compare" and target is not None:
                    own = self.ask("sample", frame=frame, target=target)
                    asked["samples"] = self._job.add_sample(own, target, self.count, self.rank)
                return dict(self.ask("outline", **asked))
        except REQUEST_ERRORS as error:
            reason = str(error)
        row: Body = {"kind": "error", "label": target or query, "detail": reason, "source": None}
        rows = [{**row, "data": {"reason": reason}, "children": []}]
        return {"query": query, "target": target, "rows": rows}


def reason_of(stopped: Body) -> str:
    parts = [exception_of(stopped), (stopped.get("description") or "").strip()]
    return ": ".join(filter(None, parts))


def exception_of(stopped: Body) -> str | None:
    """Its type's name, without the note that pydevd may put after it."""
    raised = stopped.get("reason") == "exception"
    return stopped.get("text", "").partition(" ")[0] if raised else None
