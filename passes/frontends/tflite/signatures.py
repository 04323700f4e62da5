"""Choosing one of a TFLite file's entry points. Devices and references all run only the first subgraph."""

from hilt.passes.base.errors import ConfigError

from ..files import no_signatures
from ..flatbuffer import reading
from .edit import keep_subgraphs
from .model import TfliteModel, read_model


def with_signature(model: TfliteModel, signature: str | None) -> TfliteModel:
    """A model whose main subgraph is the signature's. That of a file with only one needs no name."""
    known = ", ".join(map(repr, model.signatures))
    if signature is None and len(model.signatures) > 1:
        raise ConfigError(
            f"{model.path} has {len(model.signatures)} signatures ({known}), and a run or check covers one; "
            "name it with `signature` (--signature), and check each in turn"
        )
    if signature is not None and signature not in model.signatures:
        if not model.signatures:
            raise no_signatures(str(model.path), signature)
        raise ConfigError(f"{model.path} has no signature {signature!r}; choose one of {known}")
    main = next(iter(model.signatures.values()), 0) if signature is None else model.signatures[signature]
    if main == 0 and len(model.signatures) < 2:
        return model
    with reading(model.path, model.data):
        data = keep_subgraphs(model.data, _reached_from(model, main))
    return read_model(model.path, data)


def _reached_from(model: TfliteModel, main: int) -> list[int]:
    numbers, seen = [main], {main}
    for number in numbers:
        if number < 0:
            raise IndexError(number)
        callees = {callee for operator in model.subgraphs[number].operators for callee in operator.callees}
        numbers += sorted(callees - seen)
        seen |= callees
    return numbers
