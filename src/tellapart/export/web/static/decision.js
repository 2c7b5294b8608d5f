// Turn the model's outputs into a prediction, by the rule of `tellapart.tasks.DecisionRule`.

const UNKNOWN_THRESHOLD = 0.5;

/**
 * Rank the classes and select the predicted ones.
 *
 * Classes that reach their thresholds come first, and each part is in order of descending
 * probability. A single-label model predicts the first, and a multi-label model all that reach
 * their thresholds. `isUnknown` is null for a model without that output.
 */
export function decidePrediction(outputs, { labels, thresholds, multiLabel }) {
  const ranking = labels.map((label, index) => {
    const probability = outputs.probabilities.data[index];
    const reachesThreshold = probability >= (thresholds[index] ?? Infinity);
    return { index, label, probability, reachesThreshold };
  });
  ranking.sort((a, b) => b.reachesThreshold - a.reachesThreshold || b.probability - a.probability);
  return {
    ranking,
    predicted: multiLabel ? ranking.filter((entry) => entry.reachesThreshold) : [ranking[0]],
    isUnknown: outputs.unknown ? outputs.unknown.data[0] > UNKNOWN_THRESHOLD : null,
    heatmap: outputs.heatmap,
    box: outputs.box?.data,
  };
}
