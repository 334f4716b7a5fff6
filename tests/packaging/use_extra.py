"""What the extra `torch` installs is enough to speed up a model."""

import torch
import transformers

import gg.torch

torch.manual_seed(0)
config = transformers.BertConfig(
    hidden_size=64, intermediate_size=128, num_hidden_layers=1, num_attention_heads=2
)
model, ids = transformers.BertModel(config).eval(), torch.arange(8)[None]
expected = model(ids).last_hidden_state.detach()
found = gg.torch.accelerate(model)(ids).last_hidden_state
assert "gg.Linear" in repr(model)
torch.testing.assert_close(found, expected, atol=0.02, rtol=0)
print(f"gg.torch works on torch {torch.__version__}")
