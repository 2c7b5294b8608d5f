"""Label suggestions and a labelling queue, from fixed embeddings and a ridge-regression probe."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Matrix = npt.NDArray[np.float32]
Indices = npt.NDArray[np.intp]

QUEUE_LENGTH = 20
COMPONENT_COUNT = 256
RIDGE_PENALTY = 0.3  # For features of unit length.
# A constant feature gives the probe a penalized intercept.
_INTERCEPT_FEATURE = 0.5
_MULTI_LABEL_THRESHOLD = 0.5
_MAX_SAMPLE_COUNT = 4000  # Bounds the cost of PCA, k-means and the queue.
_MAX_GROUP_COUNT = 100
_BLOCK_ROW_COUNT = 4096


def _sample_indices(count: int, seed: int = 0) -> Indices:
    return np.random.default_rng(seed).permutation(count)[:_MAX_SAMPLE_COUNT]


def compute_features(embeddings: npt.NDArray[np.float16]) -> Matrix:
    """Project `embeddings` `[N, D]` by PCA, scale each to unit length, and append a constant."""
    sample = embeddings[_sample_indices(len(embeddings))].astype(np.float32)
    mean = sample.mean(axis=0)
    sample -= mean
    components = np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1][:, :COMPONENT_COUNT]
    features = np.full((len(embeddings), components.shape[1] + 1), _INTERCEPT_FEATURE, np.float32)
    for start in range(0, len(embeddings), _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT)
        projected = (embeddings[rows] - mean) @ components
        features[rows, :-1] = projected / (np.linalg.norm(projected, axis=1, keepdims=True) + 1e-9)
    return features


def group_by_similarity(features: Matrix) -> list[Indices]:
    """Cluster the rows by k-means, with about sqrt(N / 2) clusters.

    The most compact cluster comes first, and each is in order of distance from its centroid.
    """
    import cv2

    group_count = int(np.clip(np.sqrt(len(features) / 2), 1, _MAX_GROUP_COUNT))
    if group_count == 1:
        return [np.arange(len(features))]
    cv2.setRNGSeed(0)
    sample = features[_sample_indices(len(features))]
    criteria = (cv2.TERM_CRITERIA_MAX_ITER, 15, 0.0)
    labels = np.empty(0, np.int32)  # An output argument.
    _, _, centroids = cv2.kmeans(sample, group_count, labels, criteria, 1, cv2.KMEANS_PP_CENTERS)
    # Squared distances, less the rows' squared length, which is the same for all.
    distances = np.square(centroids).sum(axis=1) - 2 * features @ centroids.T
    assignments = distances.argmin(axis=1)
    nearest_distances = distances.min(axis=1)
    order = np.argsort(nearest_distances)
    groups = [order[assignments[order] == index] for index in np.unique(assignments)]
    return sorted(groups, key=lambda group: nearest_distances[group].mean())


@dataclass(frozen=True)
class RidgeProbe:
    """A ridge regression from features to 0/1 class indicators.

    Attributes:
        weights: `[D, classes]`.
        covariance: `[D, D]`, the posterior covariance of each class's weights, up to a factor.
        has_examples: `[classes]`, whether each class has a labelled example.
    """

    weights: Matrix
    covariance: Matrix
    has_examples: npt.NDArray[np.bool_]
    is_multi_label: bool

    @property
    def can_predict(self) -> bool:
        return int(self.has_examples.sum()) >= (1 if self.is_multi_label else 2)

    def predict(self, features: Matrix) -> tuple[npt.NDArray[np.bool_], Matrix]:
        """Return the mask `[N, classes]` of predicted classes, and each row's margin `[N]`.

        The margin is the gap between the best two scores, or for multi-label the least distance
        of a score from the threshold. It ranks predictions, and is not a probability.
        """
        mask = np.zeros((len(features), len(self.has_examples)), bool)
        margins = np.zeros(len(features), np.float32)
        for start in range(0, len(features), _BLOCK_ROW_COUNT):
            rows = slice(start, start + _BLOCK_ROW_COUNT)
            scores = np.where(self.has_examples, features[rows] @ self.weights, -np.inf)
            if self.is_multi_label:
                mask[rows] = scores >= _MULTI_LABEL_THRESHOLD
                margins[rows] = np.abs(scores - _MULTI_LABEL_THRESHOLD).min(axis=1)
            else:
                np.put_along_axis(mask[rows], scores.argmax(axis=1, keepdims=True), True, axis=1)
                best_two = np.partition(scores, -2, axis=1)[:, -2:]
                margins[rows] = best_two[:, 1] - best_two[:, 0]
        return mask, margins


def fit_ridge_probe(
    features: Matrix, target_mask: npt.NDArray[np.bool_], is_multi_label: bool = False
) -> RidgeProbe:
    """Fit a probe in closed form to `features` `[N, D]` and `target_mask` `[N, classes]`."""
    gram = features.T @ features + RIDGE_PENALTY * np.eye(features.shape[1])
    covariance = np.linalg.inv(gram).astype(np.float32)
    weights = covariance @ (features.T @ target_mask.astype(np.float32))
    return RidgeProbe(weights, covariance, np.asarray(target_mask.any(axis=0)), is_multi_label)


def select_queue(probe: RidgeProbe, pool_features: Matrix, count: int = QUEUE_LENGTH) -> Indices:
    """Return the `count` rows of `pool_features` whose labels would teach `probe` most.

    This is greedy A-optimal design (variance reduction), weighted by uncertainty: each pick is the
    uncertain row whose label would most reduce the predictive variance over the uncertain rows.
    That variance does not depend on the labels, so a Sherman-Morrison update after each pick keeps
    the batch diverse. Without a usable probe all rows weigh the same, and typical ones come first.
    """
    # Seeded by the pool's size, so that a large pool offers other candidates after each label.
    candidates = _sample_indices(len(pool_features), seed=len(pool_features))
    features = pool_features[candidates]
    uncertainty = np.ones(len(features), np.float32)
    if probe.can_predict:
        _, margins = probe.predict(features)
        uncertainty[np.argsort(margins)] = np.linspace(1, 0, len(features), endpoint=False)
    pool_moment = (features * uncertainty[:, None]).T @ features
    gains = features @ probe.covariance  # Row i: how the weights would move with label i.
    pool_gains = gains @ pool_moment
    picks: list[int] = []
    for _ in range(min(count, len(features))):
        variances = 1 + np.einsum("ij,ij->i", gains, features)
        utilities = uncertainty * np.einsum("ij,ij->i", gains, pool_gains) / variances
        utilities[picks] = -np.inf
        pick = int(utilities.argmax())
        picks.append(pick)
        coefficients = features @ gains[pick] / variances[pick]
        gains -= np.outer(coefficients, gains[pick])
        pool_gains -= np.outer(coefficients, pool_gains[pick])
    return candidates[picks]
