"""`inspect`."""

from tellapart.api.data_arguments import Data, parse_data_spec
from tellapart.data.loading import read_dataset
from tellapart.data.summary import DatasetSummary, check_trainable, summarize_dataset
from tellapart.utils.arguments import PathLike


def inspect(
    data: Data,
    *,
    task: str = "auto",
    file_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    image_root: PathLike | None = None,
) -> DatasetSummary:
    """Show what `train` would be trained on, without decoding the images or importing PyTorch.

    Args:
        data: A directory, a label table or an archive, or a list of them. A later one corrects
            the labels of an earlier one.
        task: "single-label", "multi-label", or "auto" to infer it from the labels.
        file_column: The heading of a table's column of image files. By default it is inferred.
        label_column: The heading of a table's label column. By default it is inferred.
        group_column: The heading of a column whose equal values stay on one side of a split.
        image_root: The directory that has a table's images. By default it is the table's own.

    Returns:
        The task, the classes, every image with its split and group, and any warnings.

    Raises:
        DatasetError: The data is ambiguous or cannot be trained on. The message has the remedy.

    Example:
        >>> tellapart.inspect("download.zip").classes
        ['Charlock', 'Fat Hen', 'Maize']
    """
    spec = parse_data_spec(data, file_column, label_column, group_column, image_root, task)
    dataset = read_dataset(spec)
    check_trainable(dataset)
    return summarize_dataset(dataset)
