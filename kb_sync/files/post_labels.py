"""Files that label posts by id, without their content."""

from collections.abc import Iterator
from pathlib import Path

from detector.errors import BadInput
from detector.messages import Label, Review
from kb_sync.files.columns import Columns, column_key, names_for
from kb_sync.files.ids import IdReader
from kb_sync.files.labels import LabelReader
from kb_sync.files.options import FileOptions
from kb_sync.files.records import Records, open_records
from kb_sync.files.rows import Reject


def read_labels(path: Path, options: FileOptions) -> Iterator[tuple[str, Label] | Reject]:
    """Each post id with its label, but for rows of another policy. Raises BadInput if either column is missing."""
    wanted = [names_for(options, "id"), names_for(options, "label")]
    records = open_records(path, names_for(options, "id", "label") | {"policy"}, wanted)
    columns = Columns(records.source.name, records.names, records.usual_names, options)
    # Where a row has both, as a review or a case does, `id` is the row's own.
    id_column, label_column = columns.find("id", {"id": "post_id"}), columns.find("label", {})
    if id_column is None:
        raise columns.missing("id", "id")
    if label_column is None:
        raise columns.missing("label", "label")
    return _labels(records, id_column, label_column, options)


def _labels(
    records: Records, id_column: str, label_column: str, options: FileOptions
) -> Iterator[tuple[str, Label] | Reject]:
    ids = IdReader((raw.get(id_column) for raw in records.sample), in_table=records.header is not None)
    labels = LabelReader(options)
    policy_column = next((name for name in records.names if column_key(name) == "policy"), "policy")
    for item in records:
        if isinstance(item, Reject):
            yield item
            continue
        number, raw = item
        policy = str(raw.get(policy_column) or "").strip().casefold()
        if policy and options.policy and policy != options.policy.casefold():
            continue
        try:
            post_id = ids.read(raw.get(id_column, raw.get("id")))
            if post_id is None:
                raise BadInput("it has no id. Fill it in")
            label = labels.read(raw.get(label_column))
            review = Review.parse({"post_id": post_id, "label": label})
        except BadInput as error:
            yield Reject(number, str(error), raw)
        else:
            yield review.post_id, label
