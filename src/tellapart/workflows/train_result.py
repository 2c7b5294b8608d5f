"""The outputs of the fitting phases, which calibration and scoring read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from tellapart.backends.base import Backend
from tellapart.config.resolved import ResolvedConfig
from tellapart.data.preparation import ImageSubset, PreparedDataset
from tellapart.imaging.decoding import Pixels, load_image
from tellapart.models.cropping import Cropper
from tellapart.training.augmentation import Indices
from tellapart.training.loop import FitData, TrainState
from tellapart.utils.concurrency import map_in_order
from tellapart.workflows.train_data import TrainingImages


class OutOfFoldOutputs(NamedTuple):
    """The fold of each training image, and its outputs from the model that held out that fold."""

    folds: Indices  # NO_FOLD for an image that is never held out.
    logits: Tensor
    residuals: Tensor  # The out-of-distribution signal that depends on the trained embedding.


@dataclass(frozen=True)
class TrainResult:
    """The outputs of the phases up to and including the training loop."""

    backend: Backend
    cropper: Cropper | None
    config: ResolvedConfig
    images: TrainingImages
    data: PreparedDataset  # Whole images.
    fit_data: FitData  # Crops, if there is a cropper.
    state: TrainState
    out_of_fold: OutOfFoldOutputs | None

    @property
    def input_size(self) -> int:
        return self.cropper.input_size if self.cropper else self.config.model.image_size

    def iter_model_inputs(self, samples: ImageSubset) -> Iterator[Pixels]:
        """Yield the whole images of `samples` as the saved model takes them."""
        if not self.cropper:
            return (samples[index] for index in range(len(samples)))
        resample = self.config.model.resample
        options = self.images.decode_options
        return map_in_order(
            lambda record: load_image(record.path, self.input_size, resample, options=options),
            self.images.get_records(samples),
        )
