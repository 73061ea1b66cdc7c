"""Each architecture's tokens and attention, against its own attention maps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from smalti.graphseg.network.backbone import MODEL_TYPES, Backbone

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
OWN = {
    "beit": {"use_relative_position_bias": True},
    "data2vec-vision": {"use_relative_position_bias": True},
    "dinov3_vit": {"num_register_tokens": 2},
    "internvl_vision": {"use_qk_norm": True},
    "yolos": {"image_size": [32, 32], "num_detection_tokens": 3},
}


def tiny(model_type, **options):
    sizes = SIZES | {"image_size": 32, "intermediate_size": 16} | OWN.get(model_type, {})
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **sizes), **options
    )
    for values in model.parameters():
        torch.nn.init.normal_(values, std=0.4)
    return model.eval()


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_attention_is_the_class_token_s_on_each_patch(model_type):
    model = tiny(model_type)
    backbone, pixels = Backbone(model, "tiny"), torch.randn(2, 3, 24, 40)
    found = backbone(pixels)
    assert found.patches.shape == (2, 3, 5, 16)
    assert_allclose(backbone(pixels).patches, found.patches, atol=1e-5)

    model = tiny(model_type, attn_implementation="eager")
    Backbone(model, "tiny")  # which stops ViT-MAE's masking
    options = {"noise": torch.arange(15.0).expand(2, -1)} if model_type == "vit_mae" else {}
    if model_type in ("beit", "data2vec-vision", "deit", "vit", "vit_mae", "vit_msn"):
        options["interpolate_pos_encoding"] = True
    with torch.no_grad():
        maps = model(pixels, output_attentions=True, **options).attentions[-1]
    patches = slice(1, 16) if model_type == "yolos" else slice(-15, None)
    expected = maps[:, :, 0, patches].log().sum(1).numpy() * np.sqrt(8)
    logits = found.attention.reshape(2, 15)
    assert_allclose(logits - logits[:, :1], expected - expected[:, :1], atol=2e-3)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_a_patch_s_token_lies_where_the_patch_does(model_type):
    model = tiny(model_type)
    for name, values in model.named_parameters():  # so that tokens do not mix
        if any(part in name for part in (".value.", ".v_proj.")):
            torch.nn.init.zeros_(values)
    pixels = torch.zeros(2, 3, 24, 40)
    pixels[1, :, 8:16, 24:32] = 1
    plain, marked = Backbone(model, "tiny")(pixels).patches
    assert np.argwhere(abs(plain - marked).max(axis=2) > 1e-4).tolist() == [[1, 3]]


@pytest.mark.parametrize("model_type", ["ijepa", "siglip_vision_model", "vivit"])
def test_other_architectures_are_refused_by_name(model_type):
    with pytest.raises(ValueError, match=f"mine is of the type {model_type}"):
        Backbone(tiny(model_type), "mine")
