"""The part of `Model` that needs only a model file: its properties, and inference."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import numpy.typing as npt

from tellapart.inference.embedding import EMBEDDING_OUTPUT
from tellapart.inference.inputs import Inputs
from tellapart.inference.pipeline import compute_output, parse_predict_options, predict_images
from tellapart.inference.predictions import Prediction, PredictionList
from tellapart.inference.predictor import Predictor, open_predictor
from tellapart.tasks import Task
from tellapart.utils.arguments import PathLike, parse_path
from tellapart.utils.notebook import MAX_ROW_COUNT, render_html_table
from tellapart.utils.text import format_count, format_list


class InferenceModel:
    """Runs the model at `path` on images. `Model` adds the workflows of a run."""

    def __init__(self, path: PathLike) -> None:
        self.path = parse_path("path", path)

    @cached_property
    def _predictor(self) -> Predictor:
        return open_predictor(self.path)

    @cached_property
    def _embedding_predictor(self) -> Predictor:
        return self._predictor.with_embedding()

    def __repr__(self) -> str:
        return f"<tellapart.Model {self.path}: {len(self.labels)} classes>"

    def _repr_html_(self) -> str:
        rows = [
            ("path", self.path),
            ("task", self.task),
            ("input", f"{self.input_size} x {self.input_size} pixels"),
            (format_count(len(self.labels), "class"), format_list(self.labels, MAX_ROW_COUNT)),
        ]
        return render_html_table("Tellapart model", (), rows)

    @property
    def labels(self) -> list[str]:
        """The class names, in the order of the columns of `predict_proba`."""
        return list(self._predictor.labels)

    @property
    def task(self) -> Task:
        """Either "single-label" or "multi-label"."""
        return self._predictor.decision_rule.task

    @property
    def input_size(self) -> int:
        """The side, in pixels, of the square that each image is stretched to."""
        return self._predictor.size

    def predict(
        self,
        photos: Inputs,
        top: int = 5,
        *,
        explain: PathLike | None = None,
        order: str = "input",
        sort_into: PathLike | None = None,
        every: float | None = None,
    ) -> list[Prediction]:
        """Label images, on every core.

        Args:
            photos: One image or any iterable of them. An image is a path, a PIL image, a uint8 RGB
                array `[H, W, 3]`, the bytes of a file or a binary file object. A directory is
                searched at any depth.
            top: How many classes each result lists in `top`.
            explain: A directory to save each image in, with the heat map of each predicted class.
            order: "input", or "uncertainty" for the closest decisions first (margin sampling).
            sort_into: A directory to copy the images into, in a subdirectory for each label and
                one named `unknown`. No file is moved or replaced.
            every: Also read videos, and label one frame every this many seconds.

        Returns:
            A result for each image. For one that cannot be read, `error` says why.

        Example:
            >>> [result.label for result in model.predict(["a.jpg", pil_image, rgb_array])]
            ['Maize', 'Charlock', 'Maize']
        """
        options = parse_predict_options(top, order, every, explain, sort_into)
        return PredictionList(predict_images(self._predictor, photos, options, is_streaming=False))

    def stream(
        self,
        photos: Inputs,
        top: int = 5,
        *,
        explain: PathLike | None = None,
        order: str = "input",
        sort_into: PathLike | None = None,
        every: float | None = None,
    ) -> Iterator[Prediction]:
        """Label images as `predict` does, but yield each result as soon as it is ready.

        An item of an iterator, such as a camera's frame, gets its result before the next is read.
        Lists, directories and videos are read a few images ahead, to use every core.

        Args:
            photos: As for `predict`. An iterator may be endless, and may reuse one buffer.
            top: As for `predict`.
            explain: As for `predict`.
            order: As for `predict`. "uncertainty" reads all of `photos` before the first result.
            sort_into: As for `predict`.
            every: As for `predict`.

        Example:
            >>> for result in model.stream("belt.mp4", every=0.5):
            ...     print(result.timestamp, result.label)
        """
        options = parse_predict_options(top, order, every, explain, sort_into)
        return predict_images(self._predictor, photos, options, is_streaming=True)

    def predict_proba(self, photos: Inputs) -> npt.NDArray[np.float32]:
        """Compute the calibrated probability of every class.

        Args:
            photos: As for `predict`, without videos.

        Returns:
            float32 `[N, classes]`, in the order of `labels`. A single-label row sums to 1.

        Raises:
            UnreadableImageError: An image cannot be read.

        Example:
            >>> model.predict_proba(["a.jpg", "b.jpg"]).shape
            (2, 12)
        """
        return compute_output(self._predictor, photos, "probabilities")

    def embed(self, photos: Inputs) -> npt.NDArray[np.float32]:
        """Compute the backbone's pooled features, for similarity search or clustering.

        Args:
            photos: As for `predict`, without videos.

        Returns:
            float32 `[N, features]`: the input of the classifier's head, not normalized.

        Raises:
            UnreadableImageError: An image cannot be read.

        Example:
            >>> model.embed(["a.jpg", "b.jpg"]).shape
            (2, 1280)
        """
        return compute_output(self._embedding_predictor, photos, EMBEDDING_OUTPUT)
