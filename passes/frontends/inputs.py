"""Turns what users pass as inputs and calibration data into arrays of exactly the model's types."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..base.errors import InputError
from ..base.program import Array, Port, Quantization
from ..base.samples import Samples
from ..graph.limits import MAX_ELEMENTS
from .files import first_line
from .source import InputSpec, ProgramSource, Source

MAX_CALIBRATION_SAMPLES = 100_000
MAX_DATA_BYTES = 4 * 2**30
"""For all calibration samples together, and for the made-up inputs of a model."""


@dataclass(frozen=True)
class DeferredOutputs:
    """Expected outputs that can be read only once the ports are known, as a raw file's."""

    read: Callable[[Sequence[Port]], list[Array]]


@dataclass(frozen=True)
class SampleForm:
    """What one sample of a deployment's data is."""

    like: Sequence[Array]
    """An array of its shape and type for each input."""

    batch: int = 1
    """How many of them one run takes, along the inputs' first axis."""

    def leading_axes(self, position: int, shape: tuple[int, ...], label: str) -> tuple[int, ...]:
        """Those of an array for that input which count samples; none for a single one."""
        one = self.like[position].shape
        if one in (shape, (1, *shape)):
            return ()
        if self.batch > 1 and shape[0:1] != (0,) and shape[1:] == (self.batch, *one[1:]):
            return shape[:2]
        return (len(_stack_of(np.broadcast_to(False, shape), one, label)),)


def conform_inputs(source: Source, values: Sequence[object]) -> list[Array]:
    """One new C-ordered array per input of the model."""
    if source.inputs is None:
        arrays = []
        for position, value in enumerate(values):
            label = f"input {position}"
            array = _as_array(value, label)
            _check_values(array.shape, label)
            dtype = source.float_dtype if array.dtype == np.float64 else array.dtype
            arrays.append(_convert(array, dtype, None, label))
        return arrays

    if len(values) != len(source.inputs):
        wanted = ", ".join(f"'{spec.name}' {spec.dtype}{_show(spec.shape)}" for spec in source.inputs)
        raise InputError(
            f"{source.name} takes {len(source.inputs)} input(s) ({wanted}) but got {len(values)}; "
            "pass one array for each, as separate arguments in that order"
        )
    arrays = []
    for position, (spec, value) in enumerate(zip(source.inputs, values, strict=True)):
        label = f"input '{spec.name}'"
        array = _as_array(value, label)
        if not _fits(array.shape, spec.shape):
            cure = "add the batch axis" if _fits((1, *array.shape), spec.shape) else "pass that shape"
            raise InputError(
                f"{label} has shape {_show(array.shape)} but the model takes {_show(spec.shape)}; {cure}"
            )
        _check_values(array.shape, label)
        arrays.append(_convert(array, spec.dtype, _quantization(source, position), label))
    return arrays


def conform_calibration(source: Source, calibration: object, inputs: Sequence[Array]) -> Samples:
    """Samples with exactly the shapes and types of `inputs`, which `conform_inputs` returned."""
    return Samples.of(_calibration_samples(source, calibration, inputs))


def _calibration_samples(
    source: Source, calibration: object, inputs: Sequence[Array]
) -> Iterator[list[Array]]:
    names = [f"'{spec.name}'" for spec in source.inputs] if source.inputs else range(len(inputs))
    if calibration is None:
        for name, array in zip(names, inputs, strict=True):
            _refuse_nan(array, f"input {name}, which calibrates as no calibration data is given,")
        yield list(inputs)
        return
    if _is_array(calibration):
        calibration = [calibration]
    if isinstance(calibration, str | bytes | Mapping) or not isinstance(calibration, Iterable):
        raise InputError(
            f"calibration is of type {type(calibration).__name__}; pass an iterable of samples, "
            "each a tuple like the inputs or one array"
        )

    sample_bytes = max(1, sum(array.nbytes for array in inputs))
    limit = min(MAX_CALIBRATION_SAMPLES, max(1, MAX_DATA_BYTES // sample_bytes))
    total = 0
    for index, sample in enumerate(calibration):
        title = f"calibration sample {index}"
        values = sample if isinstance(sample, tuple | list) else (sample,)
        if len(values) != len(inputs):
            raise InputError(
                f"{title} has {len(values)} value(s) but the model takes {len(inputs)} input(s); "
                "make each sample a tuple like the inputs, without labels"
            )
        stacks = []
        for name, value, like in zip(names, values, inputs, strict=True):
            label = f"input {name} of {title}"
            stacks.append(_stack_of(_as_array(value, label), like.shape, label))
        counts = {len(stack) for stack in stacks} - {1}
        if len(counts) > 1:
            raise InputError(f"the inputs of {title} hold batches of different sizes; make them equal")
        count = max(counts, default=1)
        if (total := total + count) > limit:
            raise InputError(
                f"calibration has more than {limit:,} samples (the limits are {MAX_CALIBRATION_SAMPLES:,} "
                "samples and 4 GiB); a few hundred are enough"
            )
        for row in range(count):  # one at a time, since a stack may be a whole data set on disk
            arrays = []
            for position, (name, stack, like) in enumerate(zip(names, stacks, inputs, strict=True)):
                label = f"input {name} of {title}{f', row {row},' * (len(stack) > 1)}"
                _refuse_nan(array := stack[row % len(stack), ...], label)
                arrays.append(_convert(array, like.dtype, _quantization(source, position), label))
            yield arrays
    if not total:
        raise InputError(
            "calibration holds no samples (a generator can be read only once); "
            "pass some, or leave it out to calibrate on the inputs"
        )


def split_sample(
    source: Source, sample: object, form: SampleForm, title: Callable[[int], str]
) -> tuple[tuple[int, ...], Iterator[list[Array]]]:
    """The axes that count what may be a batch, and each of its samples in new arrays. `title` names one."""
    values = sample if isinstance(sample, tuple | list) else (sample,)
    if len(values) != len(form.like):
        raise InputError(
            f"{title(0)} has {len(values)} value(s) but the model takes {len(form.like)} input(s); "
            "make each sample one array, or a tuple like the inputs"
        )
    names = [f"'{spec.name}'" for spec in source.inputs] if source.inputs else range(len(values))
    stacks, axes = [], set()
    for position, (name, value, like) in enumerate(zip(names, values, form.like, strict=True)):
        array = _as_array(value, label := f"input {name} of {title(0)}")
        axes.add(own := form.leading_axes(position, array.shape, label))
        stacks.append(array.reshape(math.prod(own), *like.shape))
    if len({len(stack) for stack in stacks} - {1}) > 1:
        raise InputError(f"the inputs of {title(0)} hold batches of different sizes; make them equal")

    def converted(row: int, position: int) -> Array:
        array, label = stacks[position][row % len(stacks[position]), ...], f"input {names[position]}"
        dtype, scaling = form.like[position].dtype, _quantization(source, position)
        return _convert(array, dtype, scaling, f"{label} of {title(row)}")

    leading = max(axes, key=lambda each: (math.prod(each), len(each)), default=())
    rows = range(math.prod(leading))
    return leading, ([converted(row, position) for position in range(len(stacks))] for row in rows)


def numpy_of(value: Any) -> Any:
    """A torch tensor as an array, and anything else as it is."""
    return _as_array(value, "a tensor") if _is_array(value) and not isinstance(value, np.ndarray) else value


def conform_expected(ports: Sequence[Port], expected: object) -> list[Array]:
    """One array per output, in the source's type. A quantized one may be real numbers or stored integers."""
    if isinstance(expected, DeferredOutputs):
        expected = expected.read(ports)
    values = expected if isinstance(expected, tuple | list) else (expected,)
    if len(values) != len(ports):
        wanted = ", ".join(f"'{port.name}' {port.dtype}{_show(port.shape)}" for port in ports)
        raise InputError(
            f"the model has {len(ports)} output(s) ({wanted}) but {len(values)} are expected; "
            "give one array for each, in that order"
        )
    arrays = []
    for port, value in zip(ports, values, strict=True):
        label = f"the expected output '{port.name}'"
        array = _as_array(value, label)
        if array.shape != port.shape:
            raise InputError(
                f"{label} has shape {_show(array.shape)} but the model gives {_show(port.shape)}; reshape it"
            )
        if port.quantization and port.dtype.kind == "f" and array.dtype == port.device_dtype:
            arrays.append(array)  # the integers that the device stores
        else:
            is_real = port.quantization and port.dtype.kind != "f" and array.dtype.kind == "f"
            arrays.append(_convert(array, np.dtype(np.float32) if is_real else port.dtype, None, label))
    return arrays


def random_inputs(source: Source, rng: np.random.Generator) -> list[Array]:
    """Made-up inputs, with each dynamic dimension 1."""
    if source.inputs is None:
        raise InputError(f"{source.name} does not say what inputs it takes; pass them")
    if sum(math.prod(_made_up_shape(spec)) * spec.dtype.itemsize for spec in source.inputs) > MAX_DATA_BYTES:
        raise InputError(f"the inputs of {source.name} are over the limit of 4 GiB; make them smaller")
    return [
        _random(spec, _quantization(source, position) is not None, rng)
        for position, spec in enumerate(source.inputs)
    ]


def _check_values(shape: tuple[int, ...], label: str) -> None:
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise InputError(
            f"{label} {_show(shape)} is over the limit of {MAX_ELEMENTS:,} values; make it smaller"
        )


def _made_up_shape(spec: InputSpec) -> tuple[int, ...]:
    if spec.shape is None:
        raise InputError(f"the model gives no shape for input '{spec.name}'; pass the inputs")
    shape = tuple(1 if size is None else size for size in spec.shape)
    _check_values(shape, f"input '{spec.name}'")
    return shape


def _random(spec: InputSpec, quantized: bool, rng: np.random.Generator) -> Array:
    shape = _made_up_shape(spec)
    values: object
    if isinstance(spec.valid_values, tuple):
        values = np.reshape(spec.valid_values, shape)
    elif _is_float(spec.dtype):
        values = rng.standard_normal(shape, np.float32)
    elif spec.dtype.kind == "b":
        values = rng.integers(0, 2, shape)
    elif spec.valid_values:
        values = rng.integers(spec.valid_values.start, spec.valid_values.stop, shape)
    elif spec.dtype.kind in "iu" and (quantized or spec.dtype.itemsize <= 2):
        limits = np.iinfo(spec.dtype)
        values = rng.integers(limits.min, limits.max, shape, endpoint=True)
    else:
        # Wide integers are counts and divisors more often than signals: small, and never zero.
        values = rng.integers(1, 8, shape)
    return np.asarray(values).astype(spec.dtype)


def _quantization(source: Source, position: int) -> Quantization | None:
    """What an input's integers mean, if the model takes quantized ones."""
    if not isinstance(source, ProgramSource):
        return None
    port = next((port for port in source.segment.inputs if port.position == position), None)
    if port is None or port.quantization is None or _is_float(port.dtype):
        return None
    # A model's uint8 may be the device's int8.
    offset = np.iinfo(port.dtype).min - np.iinfo(port.device_dtype).min
    return replace(port.quantization, zero_point=port.quantization.zero_point + offset)


def _is_array(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor))


def _is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy's kind misses bfloat16 and the 8-bit floats."""
    return "float" in dtype.name


def _as_array(value: object, label: str) -> Array:
    if isinstance(value, tuple | list) and any(_is_array(item) for item in value):
        raise InputError(f"{label} is a {type(value).__name__} of arrays; pass each as an input of its own")
    try:
        if _is_array(value) and not isinstance(value, np.ndarray):
            from .pytorch.tensors import to_numpy

            return to_numpy(value)  # type: ignore[arg-type]
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
        if array.dtype.kind not in "OSUMm":
            ir.DataType.from_numpy(array.dtype)
            return array
        cause = f"a {type(value).__name__} of {array.dtype}" if array.ndim else f"a {type(value).__name__}"
    except (TypeError, ValueError, RuntimeError) as error:
        cause = first_line(error)
    raise InputError(f"{label} is not an array of numbers ({cause}); pass a NumPy array or a torch tensor")


def _convert(array: Array, dtype: np.dtype[Any], quantization: Quantization | None, label: str) -> Array:
    """A copy, so that neither a reused buffer nor an in-place operator reaches the other side."""
    if array.dtype == dtype:
        return np.array(array, order="C")
    if quantization and _is_float(array.dtype):
        _refuse_nan(array, label)
        return np.array(quantization.quantize(array, dtype), order="C")

    widens = array.dtype.kind == dtype.kind and np.can_cast(array.dtype, dtype)
    # Python and NumPy give these two types to numbers whose type nobody chose.
    by_default = array.dtype == np.int64 or (array.dtype == np.float64 and _is_float(dtype))
    if not (widens or by_default):
        raise InputError(f"{label} is {array.dtype} but the model takes {dtype}; convert it")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        if _is_float(array.dtype):
            lost = np.isfinite(array) & ~np.isfinite(converted)
            if not converted.any():
                lost = array != 0
        else:
            lost = (converted.astype(array.dtype) != array) | ((converted < 0) != (array < 0))
    if lost.any():
        raise InputError(
            f"{label} is {array.dtype} and holds {array[lost].flat[0]}, which does not fit the model's "
            f"{dtype}; use values that do"
        )
    return converted


def _refuse_nan(array: Array, label: str) -> None:
    if _is_float(array.dtype) and np.isnan(array).any():
        where = [int(index) for index in np.argwhere(np.isnan(array))[0]]
        raise InputError(f"{label} holds NaN at {where}, which has no quantized value; replace it")


def _stack_of(array: Array, shape: tuple[int, ...], label: str) -> Array:
    """`array` as one or more samples of `shape`, along a new first axis."""
    if shape in (array.shape, (1, *array.shape)):
        return array.reshape(1, *shape)
    if array.size and array.shape[1:] == shape:
        return array
    # The only axis of a vector is as likely to hold features as a batch.
    batched = len(shape) > 1 and array.shape[1:] == shape[1:]
    if array.size and batched and shape[0] and len(array) % shape[0] == 0:
        return array.reshape(-1, *shape)
    raise InputError(
        f"{label} has shape {_show(array.shape)} but the input has {_show(shape)}; "
        "give that shape, or a whole number of such batches"
    )


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...] | None) -> bool:
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(w in (None, s) for s, w in zip(shape, wanted, strict=True))


def _show(shape: Sequence[int | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"
