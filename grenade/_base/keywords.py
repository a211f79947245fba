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


def meant_by(name: str, known: Collection[str], likeness: float = 0.7) -> str | None:
    """The one of `known` that `name` stands for, if any does."""
    from difflib import get_close_matches

    rows = (row for row in map(str.split, _SYNONYMS) if name in row)
    synonyms = [word for row in rows for word in row if word in known]
    return next(iter(synonyms or get_close_matches(name, known, 1, likeness)), None)
