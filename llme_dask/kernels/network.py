"""One hidden layer of logistic units (Banjade et al. 2016), trained by scikit-learn's Adam in float32."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from llme_dask.kernels.rows import row_ranges

_LEARNING_RATE = 0.004
DECAY_PER_WORD = 0.002
INPUT_SPREAD = 0.5
_BATCH = 256
# A larger batch calms the steps as a lower learning rate would, and costs less.
_BATCH_GROWTH = (1, 4, 16)
_LEAST_GAIN = 0.001
_PATIENCE = 3


class Network(NamedTuple):
    """`logistic(x @ hidden + hidden_bias) @ output + output_bias`"""

    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray

    def times(self, factor: float) -> "Network":
        return self._replace(output=self.output * factor, output_bias=self.output_bias * factor)


def network_outputs(inputs: np.ndarray, network: Network) -> np.ndarray:
    outputs = np.empty((len(inputs), len(network.output_bias)), np.float32)
    for rows in row_ranges(len(inputs), 4096):
        units = 0.5 + 0.5 * np.tanh(0.5 * (inputs[rows] @ network.hidden + network.hidden_bias))
        outputs[rows] = units @ network.output + network.output_bias
    return outputs


def train_network(
    inputs: np.ndarray,
    targets: np.ndarray,
    validation: tuple[np.ndarray, np.ndarray],
    *,
    hidden_units: int,
    max_epochs: int,
    seed: int,
    on_epoch: Callable[[int], None] = lambda done: None,
) -> tuple[Network, int]:
    """The network with the least error on the `validation` inputs and targets, and the number of epochs run.

    Inputs are unit rows. Each time the error stalls the batch grows; when it stalls at the largest, training stops.
    """
    from sklearn.neural_network import MLPRegressor

    validation_inputs, validation_targets = validation
    gain = INPUT_SPREAD * inputs.shape[1] ** 0.5
    mean = targets.mean(axis=0)
    scale = float((targets - mean).std()) or 1.0
    inputs = inputs * gain
    targets = (targets - mean) / scale
    smallest_batch = max(4, min(_BATCH, len(inputs) // 32))
    # tanh is the logistic function, stretched and centred. The networks are the same, and this form trains faster.
    model = MLPRegressor(
        hidden_layer_sizes=(hidden_units,),
        activation="tanh",
        learning_rate_init=_LEARNING_RATE * (smallest_batch / _BATCH) ** 0.5,
        random_state=np.random.RandomState(seed),  # an integer would give every epoch the same order
    )
    # One step makes the weights. Around zero a unit is nearly linear, so the biases are moved to where it bends.
    _one_epoch(model, inputs[:1], targets[:1])
    model.intercepts_[0][:] = np.resize([1, -1], hidden_units)
    best = None
    least_error = np.inf
    epochs_without_gain = 0
    stalls = 0
    for epoch in range(1, max_epochs + 1):
        batch = min(smallest_batch * _BATCH_GROWTH[stalls], len(inputs))
        model.set_params(batch_size=batch, alpha=DECAY_PER_WORD * batch)
        _one_epoch(model, inputs, targets)
        network = _logistic_network(model, gain, scale, mean)
        error = float(np.square(network_outputs(validation_inputs, network) - validation_targets).mean())
        if error > least_error * (1 - _LEAST_GAIN):
            epochs_without_gain += 1
        else:
            epochs_without_gain = 0
        if epochs_without_gain == _PATIENCE:
            stalls += 1
            epochs_without_gain = 0
        # The last epochs are kept for the larger batches, which gain the most at once.
        fifths_done = int(5 * epoch / max_epochs)
        stalls = max(stalls, min(len(_BATCH_GROWTH) - 1, fifths_done - 2))
        if error < least_error:
            best = network
            least_error = error
        on_epoch(epoch)
        if stalls == len(_BATCH_GROWTH):
            break
    assert best is not None
    return best, epoch


def _logistic_network(model: Any, gain: float, scale: float, mean: np.ndarray) -> Network:
    """The model as logistic units, with the inputs' `gain` and the targets' `scale` and `mean` folded in."""
    hidden, output = model.coefs_
    hidden_bias, output_bias = model.intercepts_
    # tanh(x) = 2 logistic(2x) - 1
    bias = (output_bias - output.sum(axis=0)) * scale + mean
    return Network(2 * gain * hidden, 2 * hidden_bias, 2 * scale * output, bias)


def _one_epoch(model: Any, inputs: np.ndarray, targets: np.ndarray) -> None:
    with warnings.catch_warnings():
        # scikit-learn swallows Ctrl-C, and only warns.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            model.partial_fit(inputs, targets if targets.shape[1] > 1 else targets[:, 0])
        except UserWarning as warning:
            if isinstance(warning.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
