from .rows import Row
from .scene import Scene


def section(scene: Scene) -> Row:
    return Row("section", "Findings", refine=lambda _: Row("nothing", "Findings"))


def about(scene: Scene, value: object) -> list[str]:
    return []


def diagnostics(scene: Scene) -> list[dict[str, object]]:
    return []


def rows(scene: Scene) -> list[Row]:
    return []


def why_no_grad(scene: Scene, tensor: object) -> list[Row]:
    return []
