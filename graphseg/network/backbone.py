"""Runs a vision transformer for its patch tokens and its class token's attention."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel

# A model's outputs do not say which tokens are its patches, so only known layouts are accepted.
_PATCHES_LAST = (
    "beit",
    "data2vec-vision",
    "deit",
    "dinov2",
    "dinov2_with_registers",
    "dinov3_vit",
    "dpt",
    "internvl_vision",
    "pixio",
    "sapiens2",
    "tipsv2_vision_model",
    "vit",
    "vit_mae",
    "vit_msn",
)
_PATCHES_AFTER_CLASS_TOKEN = ("yolos",)
MODEL_TYPES = _PATCHES_LAST + _PATCHES_AFTER_CLASS_TOKEN
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as DINO expects


def resized(rgb: np.ndarray, shape: Sequence[float], multiple: int) -> np.ndarray:
    """`rgb` at about `shape`, with sides that `multiple` divides."""
    from PIL import Image  # on use: the kernels run without the file readers

    height, width = (multiple * max(round(side / multiple), 1) for side in shape)
    return np.asarray(
        Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
    )


class BackboneOutput(NamedTuple):
    """A batch's tokens, and the attention of its class tokens."""

    patches: np.ndarray  # (images, rows, columns, width)
    attention: np.ndarray  # (images, rows, columns): the last layer's logits, summed over heads
    class_token: np.ndarray  # (images, width)


class Backbone:
    """A Hugging Face vision transformer, whose architecture is checked on construction."""

    def __init__(self, model: "PreTrainedModel", name: str) -> None:
        config = model.config
        if config.model_type not in MODEL_TYPES or getattr(config, "is_hybrid", False):
            raise ValueError(
                f"model must be a vision transformer of one of the types {', '.join(MODEL_TYPES)}; "
                f"{name} is of the type {config.model_type}"
            )
        sides = set(np.ravel(config.patch_size).tolist())
        if len(sides) != 1 or config.num_channels != 3:
            raise ValueError(f"model must take square patches of RGB pixels, and {name} does not")
        if config.model_type == "vit_mae":
            config.mask_ratio = 0.0
        self.model, self.patch_size = model, sides.pop()

    def standardized(self, images: np.ndarray) -> "torch.Tensor":
        """The model's input for (images, height, width, 3) pixels from 0 to 255."""
        import torch

        pixels = torch.tensor(images, device=self.model.device).permute(0, 3, 1, 2)
        pixels = pixels.contiguous().float()
        mean, std = 255 * pixels.new_tensor([_MEAN, _STD])[..., None, None]
        return pixels.sub_(mean).div_(std)

    def __call__(self, pixels: "torch.Tensor") -> BackboneOutput:
        """The tokens of normalized (images, 3, height, width) pixels, a whole number of patches."""
        import torch

        rows, columns = (side // self.patch_size for side in pixels.shape[2:])
        count, model_type = rows * columns, self.model.config.model_type
        options: dict[str, object] = {}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            options["interpolate_pos_encoding"] = True
        if model_type == "vit_mae":  # it sorts its patches by this
            options["noise"] = torch.arange(count).to(pixels).expand(len(pixels), -1)
        last: dict[str, Any] = {}

        # Asking for the attention maps would turn off fused attention in every layer. Its inputs
        # already hold any rotary embedding or position bias. A mode sees only its own thread.
        class CaptureAttention(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self,
                function: Callable[..., object],
                types: object,
                args: tuple[object, ...] = (),
                kwargs: dict[str, object] | None = None,
            ) -> object:
                if function is torch.nn.functional.scaled_dot_product_attention:
                    last.update(zip(("query", "key", "value", "attn_mask"), args, strict=False))
                    last.update(kwargs or {})
                return function(*args, **(kwargs or {}))

        with torch.inference_mode():
            with CaptureAttention():
                tokens = self.model(pixels, **options).last_hidden_state.cpu().numpy()
            if not last:
                raise ValueError(
                    f"the {model_type} model does not use torch's scaled_dot_product_attention; "
                    "remove attn_implementation from its config.json"
                )
            queries, keys = last["query"][:, :, 0], last["key"]
            keys = keys.repeat_interleave(queries.shape[1] // keys.shape[1], dim=1)
            logits = (keys.transpose(1, 2).flatten(2) @ queries.flatten(1)[..., None])[..., 0]
            if (bias := last.get("attn_mask")) is not None and bias.is_floating_point():
                bias = bias[..., 0, :].expand(*keys.shape[:3]).sum(dim=1)
                logits = logits + bias / (last.get("scale") or keys.shape[3] ** -0.5)
        first = 1 if model_type in _PATCHES_AFTER_CLASS_TOKEN else tokens.shape[1] - count
        patches, shape = slice(first, first + count), (len(pixels), rows, columns)
        return BackboneOutput(
            tokens[:, patches].reshape(*shape, -1),
            logits[:, patches].cpu().numpy().reshape(shape),
            tokens[:, 0],
        )
