"""The PyTorch trainer with no operation in fp32, as the reference for those that round."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from peer.settings import Settings
from peer.train import Trainer, load_model


class OnlyFloat64(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Widens the casts to fp32 that transformers makes in RMSNorm and RoPE."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        def widen(value: object) -> object:
            return torch.float64 if value is torch.float32 else value

        if function is torch.Tensor.float:
            function = torch.Tensor.double
        result = function(*map(widen, args), **{k: widen(v) for k, v in (kwargs or {}).items()})
        if getattr(result, "dtype", None) is torch.float32:
            raise TypeError(f"{function} computed in fp32")
        return result


@contextmanager
def only_float64(model: torch.nn.Module) -> Iterator[None]:
    model.double()  # Loading leaves a router's bias in fp32.
    with OnlyFloat64():
        decoder = model.get_decoder()
        if rotary := getattr(decoder, "rotary_emb", None):
            decoder.rotary_emb = type(rotary)(decoder.config)  # Its table was fp32.
        yield


@contextmanager
def float64_trainer(settings: Settings) -> Iterator[Trainer]:
    model = load_model(settings["checkpoint.pretrained_checkpoint"], torch.float64)
    with only_float64(model):
        yield Trainer(model, settings)
