"""Checked reading of a checkpoint's config files.

Modules are built before any tensor is checked, and no tensor confirms a dilation, a window or a rate. So every number
has a bound, far above any real model's, which stops a config from asking for unlimited memory or time.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ..checkpoints.files import read_json, read_yaml, reading
from .transformer import TransformerConfig

MOST_SPAN = 1 << 14


def _short_in_all(strides: tuple[int, ...]) -> tuple[int, ...]:
    if math.prod(strides) > MOST_SPAN:
        raise ValueError(f"their product must be at most {MOST_SPAN}")
    return strides


Count = Annotated[int, Field(gt=0, le=1 << 9)]  # of layers, heads or taps; a stride or a dilation
Span = Annotated[int, Field(gt=0, le=MOST_SPAN)]  # of a window or a hop, in samples or frames
Size = Annotated[int, Field(gt=0, le=1 << 20)]  # a width, or the length of a table or a sequence
SampleRate = Annotated[int, Field(ge=4000, le=192_000)]
Share = Annotated[float, Field(gt=0, le=1)]  # a probability, or an epsilon
RopeBase = Annotated[float, Field(gt=1, le=1e10)]
Counts = Annotated[tuple[Count, ...], Field(min_length=1, max_length=32)]
Strides = Annotated[Counts, AfterValidator(_short_in_all)]
Sizes = Annotated[tuple[Size, ...], Field(min_length=1, max_length=32)]


class Section(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    def equally_long(self, *names: str) -> Self:
        """For a validator of lists that are read side by side."""
        if len({len(getattr(self, name)) for name in names}) > 1:
            raise ValueError(f"{' and '.join(names)} must be equally long")
        return self


class ConfigFile(Section):
    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path):
            return cls.model_validate(read_yaml(path) if path.suffix == ".yaml" else read_json(path))


class StackConfig(Section):
    """A transformer's sizes, under the names that Hugging Face's configs give them."""

    hidden_size: Size
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count
    head_dim: Count
    intermediate_size: Size
    rope_theta: RopeBase

    def transformer(self, norm_eps: float, **features: Any) -> TransformerConfig:
        return TransformerConfig(
            width=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            kv_heads=self.num_key_value_heads,
            head_dim=self.head_dim,
            mlp_width=self.intermediate_size,
            norm_eps=norm_eps,
            rope_base=self.rope_theta,
            **features,
        )


class Qwen2Config(StackConfig, ConfigFile):
    rms_norm_eps: Share
    vocab_size: Size
    tie_word_embeddings: bool = True

    @model_validator(mode="before")
    @classmethod
    def _heads_share_the_width(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {"head_dim": stored["hidden_size"] // stored["num_attention_heads"]} | stored

    @property
    def backbone(self) -> TransformerConfig:
        return self.transformer(self.rms_norm_eps, qkv_bias=True)
