"""rejected.csv: every record that some job left out."""

from pathlib import Path

from molmill.formats.tables import write_csv
from molmill.stages.context import Context
from molmill.storage.atomic import replacing
from molmill.storage.receipts import SCRATCH

PATH = "rejected.csv"


def write_rejected(context: Context, tracked: bool) -> None:
    """The last job's version is `tracked`. The earlier ones are for a user whose run stops before that."""
    rows = []
    if context.ranks.leads:
        manifests = context.plan.manifests(Path())
        others = [row for name, manifest in manifests.items() if name != context.job.id for row in manifest.rejected]
        rows = sorted({(position, source, cause) for position, source, cause, *_ in [*others, *context.rejected]})

    def write(path: Path) -> None:
        write_csv(
            path, ["source", "position", "cause"], ((source, position, cause) for position, source, cause in rows)
        )

    if tracked:
        context.single("rejected", context.task(PATH, rows), write)
    elif context.ranks.leads:
        with replacing(Path(PATH), SCRATCH) as temporary:
            write(temporary)
