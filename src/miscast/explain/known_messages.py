"""What `explain` says of the faults that messages name with a set phrase."""

from typing import NamedTuple

from miscast.model.readings import Fault


class Account(NamedTuple):
    rule: str
    headline: str
    culprit: str
    advice: str


STILL_TEXT = (
    "the culprit is probably labels or features that are still text",
    'parse them as numbers, as with `.astype("float32")` or `tf.strings.to_number(x)`, or map them to integer ids',
)

KNOWN_MESSAGES: dict[Fault, Account] = {
    "gpu-to-numpy": Account(
        "gpu-to-numpy",
        "a tensor on {got} was given to NumPy, which reads only CPU memory",
        "the conversion may be hidden in a NumPy, scikit-learn or plotting call, or the tensor may be inside a list",
        "pass `tensor.detach().cpu().numpy()`, or `tensor.item()` for a single number",
    ),
    "not-a-tensor": Account(
        "not-a-tensor",
        "a NumPy array or a Python container was used as a tensor",
        "the culprit is probably data that came from NumPy, pandas or a list and was never converted",
        "convert it with `torch.as_tensor(values)`; for a batch that is a list or a dict, move each tensor in it",
    ),
    "object-array": Account(
        "object-array",
        "an array of Python objects or dates cannot become a tensor",
        "the culprit is probably a DataFrame that mixes numbers with booleans or text, or rows of unequal length",
        'encode or drop text columns and pad uneven rows, then convert with `.astype("float32")`',
    ),
    "text-array": Account("object-array", "an array of text cannot become a tensor", *STILL_TEXT),
    "cuda-after-fork": Account(
        "cuda-after-fork",
        "a forked process used {got}, which its parent had already started",
        "the culprit is probably a dataset or collate function that touches the GPU in a DataLoader worker",
        'return CPU tensors and move each batch in the training loop, or start processes with the "spawn" method',
    ),
    "legacy-constructor": Account(
        "legacy-constructor",
        "a legacy constructor such as `torch.Tensor(...)` makes {wanted} tensors only, and was asked for {got}",
        "these constructors are tied to one dtype and one device type",
        "use `torch.tensor(data, dtype=..., device=device)`",
    ),
    "autocast-unsafe": Account(
        "autocast-unsafe",
        "binary cross-entropy on probabilities cannot run under autocast",
        "its gradients can be too large for float16",
        "drop the final sigmoid and use `BCEWithLogitsLoss`, or compute the loss in float32 outside the autocast block",
    ),
    "scalar-overflow": Account(
        "scalar-overflow",
        "a number does not fit in {wanted}",
        "the culprit is probably a constant, such as a mask's -1e9, that was chosen for a wider dtype",
        "take the constant from the dtype, as in `torch.finfo(x.dtype).min`, or use a wider dtype",
    ),
    "missing-device": Account(
        "missing-device",
        "the program asks for a GPU by a number that the machine does not have",
        "the culprit is probably a fixed `cuda:N` or a rank; `CUDA_VISIBLE_DEVICES` numbers the GPUs anew from 0",
        "choose a number below `torch.cuda.device_count()`",
    ),
    "generator-device": Account(
        "generator-device",
        "a random generator is not on the device of the tensor that it fills",
        "the culprit is probably a default device or tensor type set to the GPU, or a generator made without one",
        "stop setting a GPU default, or make the generator with `torch.Generator(device=...)`",
    ),
    "replica-device": Account(
        "replica-device",
        "a replicated model is not on the first of its devices",
        "the culprit is probably a model that was not moved before it was wrapped, or was moved to another GPU",
        "move the model to the first of its `device_ids`",
    ),
    "saved-on-gpu": Account(
        "missing-device",
        "the file's tensors were saved on {got}, which this machine does not have",
        "`torch.load` puts each tensor back on the device that it was saved from",
        'pass `map_location="cpu"` to `torch.load`',
    ),
    "non-leaf": Account(
        "non-leaf-parameter",
        "the result of an operation stands in for a parameter, which must be a leaf tensor",
        "the culprit is probably a `.to(device)`, `.cuda()` or cast applied after `requires_grad=True`",
        "make the tensor in place, as in `torch.zeros(n, device=device, requires_grad=True)`",
    ),
    "pinned-gpu-tensor": Account(
        "pinned-gpu-tensor",
        "a tensor on {got} cannot be pinned, since pinning is for CPU memory",
        "the culprit is probably a dataset that returns GPU tensors to a DataLoader with `pin_memory=True`",
        "keep the dataset on the CPU and move each batch in the loop, or set `pin_memory=False`",
    ),
    "meta-tensor": Account(
        "device-mismatch",
        "a tensor on the meta device has no values to read or copy",
        "the culprit is probably a model that was built on the meta device and whose weights were not all loaded",
        "use `load_state_dict(..., assign=True)`, or `model.to_empty(device=device)` and then initialise the weights",
    ),
    "missing-feature": Account(
        "spec-mismatch",
        "the records do not hold a feature as it is declared",
        "the culprit is probably the feature spec: its key, dtype or length is not what was written",
        "print one `tf.train.Example` and match the spec to it, or give the feature a `default_value`",
    ),
    "raw-bytes": Account(
        "spec-mismatch",
        "the raw bytes do not divide into {wanted} values",
        "the culprit is probably the dtype given to `decode_raw`, or the bytes are an encoded image or tensor",
        "decode with the dtype that was written, or use `tf.io.decode_image` or `tf.io.parse_tensor`",
    ),
    "narrowed": Account(
        "dtype-mismatch",
        "JAX gave {got} where {wanted} was asked for",
        "JAX narrows 64-bit values unless 64-bit mode is on",
        'call `jax.config.update("jax_enable_x64", True)` at start-up, or ask for the 32-bit dtype',
    ),
    "half-gradients": Account(
        "autocast-unsafe",
        "the gradient scaler needs float32 parameters, but some are float16",
        "the culprit is probably a model that was loaded in float16 or cast with `.half()`",
        "keep the trained parameters in float32 with `model.float()`, and let autocast choose float16 for operations",
    ),
}
