"""What a caller meant by a name that does not exist: a slip, or PyTorch's or Keras's word."""

from collections.abc import Collection

# The words in a row mean the same, so whichever of them a call has is the one that was meant.
_SYNONYMS = (
    "rate lr learning_rate initial_learning_rate p",
    "weight_decay wd regulariser regularizer l2",
    "eps epsilon",
    "betas beta1 beta_1",
    "betas beta2 beta_2",
    "alpha rho negative_slope",
    "lamda1 l1 l1_regularization_strength",
    "steps T_max decay_steps total_steps every step_size",
    "factor gamma decay_rate",
    "final eta_min min_lr",
    "warmup warmup_steps",
    "inputs in_features input_size input_dim channels in_channels count num_embeddings",
    "outputs out_features hidden_size units filters out_channels size embedding_dim output_dim",
    "features num_features normalized_shape",
    "kernel kernel_size pool_size",
    "stride strides",
    "dilation dilation_rate",
    "bias use_bias",
    "init kernel_initializer embeddings_initializer",
    "activation nonlinearity",
    "padding_index padding_idx",
    "scale_by_frequency scale_grad_by_freq",
    "ignore_index ignore_class",
    "weight class_weight",
    "clip_norm clipnorm global_clipnorm max_norm max_grad_norm gradient_clip_val",
    "network model net",
    "loss criterion loss_fn",
    "seed random_state",
    "validation validation_data",
    "epochs max_epochs num_epochs n_epochs max_iter",
    "progress verbose",
    "path filepath",
)

# Our classes and functions, by what PyTorch, Keras and JAX call them. Case and underscores are left
# out of the comparison, so `ReLU` and `layer_norm` need no entry.
_FOREIGN_NAMES = {
    "FullyConnected": "Linear LazyLinear Dense",
    "Convolution": "Conv Conv2d Convolution2D",
    "Convolution1D": "Conv1d",
    "Convolution3D": "Conv3d",
    "Deconvolution": "ConvTranspose ConvTranspose2d Conv2DTranspose",
    "Pooling": "MaxPool MaxPool2d MaxPooling MaxPooling2D",
    "Pooling1D": "MaxPool1d MaxPooling1D",
    "AveragePooling": "AvgPool AvgPool2d AveragePooling2D",
    "AveragePooling1D": "AvgPool1d",
    "GlobalAveragePooling": "AdaptiveAvgPool2d GlobalAveragePooling2D",
    "GlobalAveragePooling1D": "AdaptiveAvgPool1d",
    "GlobalMaxPooling1D": "AdaptiveMaxPool1d",
    "BatchNorm": "BatchNorm1d BatchNorm2d BatchNormalization",
    "LayerNorm": "LayerNormalization",
    "GroupNorm": "GroupNormalization",
    "BasicRecurrent": "RNN RNNCell SimpleRNN",
    "LSTM": "LSTMCell",
    "GRU": "GRUCell",
    "EachStep": "TimeDistributed",
    "TransformerBlock": "Transformer TransformerEncoder TransformerEncoderLayer",
    "Embedding": "Embed",
    "Upsample": "UpSampling2D",
    "Pad": "ZeroPad2d ZeroPadding2D",
    "Crop": "Cropping2D",
    "Reshape": "Unflatten",
    "Trivial": "Identity",
    "Concat": "Concatenate",
    "Merge": "Add",
    "Silu": "Swish",
    "Network": "Model",
    "Array": "Tensor",
    "MeanSquaredError": "MSE MSELoss",
    "MeanAbsoluteError": "MAE L1Loss",
    "Huber": "HuberLoss SmoothL1Loss",
    "CrossEntropy": "CrossEntropyLoss CategoricalCrossentropy SparseCategoricalCrossentropy",
    "BinaryCrossEntropy": "BCELoss BCEWithLogitsLoss",
    "GaussianLikelihood": "GaussianNLLLoss",
    "PoissonLikelihood": "PoissonNLLLoss",
    "StepDecay": "StepLR",
    "ExponentialDecay": "ExponentialLR",
    "CosineDecay": "CosineAnnealingLR",
    "ReduceOnPlateau": "ReduceLROnPlateau",
    "Checkpoint": "ModelCheckpoint",
    "jit": "compile",
    "jacobian": "jacfwd jacrev",
    "custom_gradient": "custom_vjp",
    "stop_gradient": "detach",
    "random_normal": "randn",
    "random_uniform": "rand",
    "set_threads": "set_num_threads",
}
_NOT_NEEDED = {
    "nn optim optimizers losses callbacks": "layers, losses and optimizers are at the top level",
    "ModuleList ModuleDict ParameterList": "a Module finds its parts in plain lists and dicts",
    "DataLoader TensorDataset": "Trainer.fit takes arrays, or any iterable of batches",
    "NLLLoss": "CrossEntropy takes the output of LogSoftmax as it does logits",
    "tensor from_numpy": "every call takes NumPy's arrays",
    "no_grad inference_mode": "predict computes no gradient, and stop_gradient cuts one off",
    "from_torch to_torch from_onnx to_onnx to_c": "it is in grenade.interop",
    "manual_seed": "pass seed= to the Network or the Trainer",
}


def advice_on_name(name: str, public: Collection[str]) -> str:
    """The end of the error for a name that grenade lacks."""
    from difflib import get_close_matches

    if name.startswith("_"):
        return ""
    for names, advice in _NOT_NEEDED.items():
        if name in names.split():
            return f"; {advice}"
    ours = {_bare(each): each for each in public}
    foreign = {_bare(each): own for own, row in _FOREIGN_NAMES.items() for each in row.split()}
    meant = (foreign | ours).get(_bare(name))
    # SELU is near to Elu, and Dropout2d to Dropout, but they compute something else.
    if not meant and len(name) > 5 and name.isalpha():
        meant = next((ours[each] for each in get_close_matches(_bare(name), ours, 1, 0.85)), None)
    return f"; did you mean `{meant}`?" if meant else ""


def _bare(name: str) -> str:
    return name.replace("_", "").lower()


def meant_by(name: str, known: Collection[str], likeness: float = 0.7) -> str | None:
    """The one of `known` that `name` stands for, if any does."""
    from difflib import get_close_matches

    rows = (row for row in map(str.split, _SYNONYMS) if name in row)
    synonyms = [word for row in rows for word in row if word in known]
    return next(iter(synonyms or get_close_matches(name, known, 1, likeness)), None)
