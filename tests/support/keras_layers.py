"""Arguments and inputs for the layers of `tw.keras`."""

import numpy as np

ROWS, STEPS, IMAGES = (3, 4), (2, 5, 4), (2, 4, 4, 2)

# Each layer with its arguments and the shape of its input. A list of shapes is a list of inputs.
LAYERS = {
    "Dense": ({"units": 2, "activation": "selu", "kernel_regularizer": "l2", "bias_regularizer": "l1"}, ROWS),
    "Embedding": ({"input_dim": 3, "output_dim": 2}, ROWS),
    "Conv1D": ({"filters": 2, "kernel_size": 2, "padding": "causal", "activation": "softsign"}, STEPS),
    "Conv2D": (
        {"filters": 3, "kernel_size": 2, "data_format": "channels_last", "activation": "relu6"},
        IMAGES,
    ),
    "Conv2DTranspose": ({"filters": 1, "kernel_size": 3, "strides": 2}, IMAGES),
    "DepthwiseConv2D": ({"kernel_size": 2, "activation": "exponential"}, IMAGES),
    "LSTM": ({"units": 2, "return_state": True}, STEPS),
    "GRU": ({"units": 2, "return_sequences": True}, STEPS),
    "BatchNormalization": ({"axis": -1}, ROWS),
    "LayerNormalization": ({}, ROWS),
    "RMSNormalization": ({}, ROWS),
    "Activation": ({"activation": "swish"}, ROWS),
    "ReLU": ({"max_value": 1.0, "negative_slope": 0.1}, ROWS),
    "LeakyReLU": ({}, ROWS),
    "ELU": ({}, ROWS),
    "Softmax": ({"axis": 1}, STEPS),
    "Dropout": ({"rate": 0.5}, ROWS),
    "Flatten": ({}, IMAGES),
    "Reshape": ({"target_shape": (-1, 8)}, IMAGES),
    "Rescaling": ({"scale": 2, "offset": -1}, ROWS),
    "Lambda": ({"function": abs}, ROWS),
    "Add": ({}, [ROWS] * 3),
    "Multiply": ({}, [ROWS] * 2),
    "Concatenate": ({}, [ROWS, (3, 1)]),
    "MaxPooling2D": ({}, IMAGES),
    "AveragePooling2D": ({"pool_size": 3, "padding": "same"}, IMAGES),
    "UpSampling2D": ({"size": (2, 3)}, IMAGES),
    "GlobalAveragePooling1D": ({}, STEPS),
    "GlobalAveragePooling2D": ({"keepdims": True}, IMAGES),
    "GlobalMaxPooling1D": ({}, STEPS),
    "GlobalMaxPooling2D": ({}, IMAGES),
}


def inputs_for(name):
    """In float64, which a layer casts to its own dtype."""
    random, shapes = np.random.default_rng(0), LAYERS[name][1]
    if isinstance(shapes, list):
        return [random.uniform(-2, 2, shape) for shape in shapes]
    return random.uniform(0 if name == "Embedding" else -2, 2, shapes)
